package disks

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
)

func TestWhatCannotBeListedIsNotTakenForEmpty(t *testing.T) {
	dir := t.TempDir()
	if name, err := firstFile(dir); name != "" || err != nil {
		t.Errorf("an empty directory holds %q, with the error %v", name, err)
	}
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "lost+found"), []byte("data"), 0o600))
	if _, err := firstFile(dir); err == nil {
		t.Error("a lost+found that cannot be listed passed for an empty one")
	}
}
