package node

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// An Inspector says what state volumes and pools are in. It takes no lock and changes nothing.
type Inspector struct {
	config     *config.Config
	store      *store.Store
	drivers    *driver.Registry
	operations operation.Runner

	// poolsWithoutStrays has the names of pools whose volumes were all found to be on record.
	poolsWithoutStrays sync.Map
	// unanswered has the ids of volumes whose health check is blocked in the kernel.
	unanswered sync.Map
}

// Busy reports whether any process is taking a step on a volume, or runs an exclusive operation on it. When in
// doubt, one is.
func (in *Inspector) Busy(id volume.ID) bool {
	excluded, err := in.operations.Excludes(id)
	return excluded || err != nil || in.store.Locked(store.VolumeLock, string(id))
}

func (in *Inspector) volumeDir(id volume.ID) string {
	return filepath.Join(in.config.Root, "volumes", string(id))
}

// StagePath returns where a volume is mounted once for the whole node.
func (in *Inspector) StagePath(spec volume.Spec) string {
	return filepath.Join(in.volumeDir(spec.ID), string(volume.IDFor(spec.Name)))
}

// growPath returns where an unused volume is mounted to grow its filesystem.
func (in *Inspector) growPath(id volume.ID) string { return filepath.Join(in.volumeDir(id), ".grow") }

// mountPoints lists where a volume may be mounted, its stage path last.
func (in *Inspector) mountPoints(v *store.Volume) (paths []string) {
	for _, u := range v.Uses {
		if u.Hold == "" {
			paths = append(paths, slices.Compact([]string{u.Target, u.Dir()})...)
		}
	}
	return append(paths, in.StagePath(v.Spec))
}

// Mounted reports whether any part of the volume is, or may be, mounted.
func (in *Inspector) Mounted(v *store.Volume) bool {
	mayBeMounted := func(path string) bool {
		mounted, err := mount.Is(path)
		return mounted || err != nil
	}
	return slices.ContainsFunc(v.Uses, IsPublished) || slices.ContainsFunc(in.mountPoints(v), mayBeMounted)
}
