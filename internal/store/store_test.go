package store

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
)

func open(t *testing.T, root string) *Store {
	t.Helper()
	s, err := Open(t.Context(), root)
	testenv.Must(t, err)
	return s
}

func TestNewerSchemaIsRefusedUntouched(t *testing.T) {
	root := t.TempDir()
	s := open(t, root)
	testenv.Must(t, s.exec(fmt.Sprint("PRAGMA user_version = ", len(migrations)+1)))
	testenv.Must(t, s.Close())
	before, _ := os.ReadFile(Path(root))
	if _, err := Open(t.Context(), root); err == nil || !strings.Contains(err.Error(), "newer berth") {
		t.Errorf("got %v", err)
	}
	if after, _ := os.ReadFile(Path(root)); !bytes.Equal(before, after) {
		t.Error("the file has changed")
	}
}

func TestMigrationIsAllOrNothing(t *testing.T) {
	root := t.TempDir()
	s := open(t, root)
	testenv.Must(t, s.PutDisk(&Disk{Key: "kept"}))
	testenv.Must(t, s.Close())
	released := migrations
	defer func() { migrations = released }()

	migrations = slices.Concat(released, []string{"DELETE FROM disks", "no such statement"})
	if _, err := Open(t.Context(), root); err == nil {
		t.Fatal("a broken migration passed")
	}
	migrations = slices.Concat(released, []string{"ALTER TABLE disks ADD COLUMN extra TEXT"})
	s = open(t, root)
	defer s.Close()
	if version, _ := s.version(); version != len(migrations) {
		t.Errorf("the version is %d", version)
	}
	_, err := s.Disk("kept")
	testenv.Must(t, err)
}

func TestStateIsPrivateWhateverTheRootIsCalled(t *testing.T) {
	root := t.TempDir() + "/a b?c#d%41"
	s := open(t, root)
	defer s.Close()
	for _, path := range []string{root, Path(root), Path(root) + "-wal"} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestHistoryIsCountedAndBounded(t *testing.T) {
	s := open(t, t.TempDir())
	defer s.Close()
	testenv.Must(t, s.Update(func(tx Tx) error {
		for i := range keptEvents + 50 {
			testenv.Must(t, tx.AddEvent(Event{Subject: "pod/a", Message: fmt.Sprint(i)}))
			testenv.Must(t, tx.AddEvent(Event{Subject: "pod/b"}))
		}
		return nil
	}))
	all, _ := s.Events()
	if b, _ := s.Events("pod/b"); len(all) != keptEvents || len(b) != 1 || b[0].Count != keptEvents+50 {
		t.Errorf("%d events, and %+v", len(all), b)
	}
}
