package node

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A script that does not check its mount reports success over an empty directory of
// the node's own disk. The pod of a persistent volume expects what it writes to last.

func (j *job) markBare(u *store.Use) {
	if u.Publish.Mounted || j.Spec.Pod != nil {
		return
	}
	info, err := os.Lstat(u.Target)
	if entries, _ := os.ReadDir(u.Target); err == nil && info.IsDir() && len(entries) == 0 {
		u.Bare = true
		j.event(true, "NothingMounted", fmt.Sprintf("driver %s reported success and mounted nothing, so the pod writes to this node's disk, "+
			"and the next pod will not see its files; check the driver with `berth flex check`", j.Plan.Driver))
	}
}

// rescue removes a bare target, and moves it aside if it has been written to.
func (m *Manager) rescue(v *volume.Volume, target string) error {
	refusal := mount.Remove(target)
	if refusal == nil {
		return nil
	}
	dir := filepath.Join(m.Config.Root, "rescued")
	kept := filepath.Join(dir, string(v.ID)+time.Now().UTC().Format("-20060102-150405.000000"))
	if cmp.Or(os.MkdirAll(dir, 0o700), os.Rename(target, kept)) != nil {
		return refusal
	}
	v.Journal.Note("Rescued", "the files that the pod wrote never reached the volume; they are in "+kept)
	return durable.Sync(dir)
}
