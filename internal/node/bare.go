package node

import (
	"os"
	"path/filepath"
	"time"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Flex driver that does not check its own mount command may report success, and leave only an empty directory on the
// node's own disk. Such a target is called bare. The pod of a persistent volume expects its files to last, so Berth
// warns about a bare target, and keeps whatever was written to it.

// markBare records and warns if the driver has left a persistent volume's target bare.
func (j *job) markBare(u *store.Use) {
	if u.Publish.Mounted || j.Spec.Pod != nil {
		return
	}
	info, err := os.Lstat(u.Dir())
	if entries, _ := os.ReadDir(u.Dir()); err == nil && info.IsDir() && len(entries) == 0 {
		u.Bare = true
		j.warn("NothingMounted", "driver "+j.Plan.Driver+" reported success and mounted nothing, "+
			"so the pod writes to this node's disk, and the next pod will not see its files; "+
			"check the driver with `berth flex check`")
	}
}

// rescue removes a bare target, and moves it aside if it has been written to.
func (m *Manager) rescue(v *volume.Volume, target string) error {
	notRemoved := mount.Remove(target)
	if notRemoved == nil {
		return nil
	}
	kept, err := m.setAside(v.ID, target)
	if err != nil {
		return notRemoved
	}
	v.Journal.Note("Rescued", "the files that the pod wrote never reached the volume; they are in "+kept)
	return durable.Sync(filepath.Dir(kept))
}

// setAside moves files that are in the way of a volume's mount, and returns where they are kept.
func (m *Manager) setAside(id volume.ID, path string) (string, error) {
	dir := filepath.Join(m.Config.Root, "rescued")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	kept := filepath.Join(dir, string(id)+time.Now().UTC().Format("-20060102-150405.000000"))
	return kept, os.Rename(path, kept)
}
