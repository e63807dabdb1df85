package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// A volume that is mounted already holds data, so one that may be mounted must not go on record as new.
func TestNoRecordIsBegunWhileTheStagingPathCannotBeRead(t *testing.T) {
	m, dir := open(t)
	spec := volume.Spec{ID: "db", Name: "db", Driver: volume.Bounded, Dynamic: true, Size: 16 * volume.MiB}
	volumeDir := filepath.Dir(m.Inspect.StagePath(spec))
	testenv.Must(t, os.MkdirAll(filepath.Dir(volumeDir), 0o700))
	testenv.Must(t, os.Symlink(volumeDir, volumeDir))

	err := m.Publish(t.Context(), spec, volume.Use{Target: dir + "/target", Owner: volume.OwnerApply})
	if !errors.Is(err, unix.ELOOP) {
		t.Errorf("publishing ended with %v", err)
	}
	records, err := m.Store.Volumes()
	testenv.Must(t, err)
	if len(records) > 0 {
		t.Errorf("the volume is on record: %+v", records[0])
	}
}
