package quota

import (
	"context"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	fsquota "github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the steps of a move between pools that are particular to a directory.

// SnapshotIsQuick implements volume.Mover.
func (d *Driver) SnapshotIsQuick(v *volume.Volume) bool {
	e, _, err := d.find(v)
	return err == nil && fsquota.IsSubvolume(e.Directory())
}

// ProveUnused implements volume.Mover.
func (d *Driver) ProveUnused(v *volume.Volume) error {
	e, _, err := d.Find(v, pool.LayoutQuota)
	if err != nil {
		return err
	}
	return mount.ProveUnused(e.Directory())
}

// PrepareMove implements volume.Mover.
func (d *Driver) PrepareMove(ctx context.Context, v *volume.Volume, name string, s volume.Shape) (volume.Draft, error) {
	to, err := d.LocateSpare(v, name)
	if err != nil {
		return volume.Draft{}, err
	}
	if !pool.Exists(to.Draft()) {
		return volume.Draft{Path: to.Draft()}, beginDraft(ctx, to, s.Capacity, s.Thin)
	}
	if err := makeDirectory(ctx, to.Pool, to.Draft()); err != nil { // This may have been interrupted.
		return volume.Draft{}, err
	}
	// Between two passes the files may have changed so much that the old and the new do not fit the limit together.
	return volume.Draft{Path: to.Draft()}, fsquota.Limit(to.Draft(), 0)
}

// FlushMove implements volume.Mover.
func (d *Driver) FlushMove(v *volume.Volume, name string, s volume.Shape) error {
	to, err := d.LocateSpare(v, name)
	if err != nil {
		return err
	}
	if err := fsquota.Limit(to.Draft(), SpaceNeeded(s.Capacity)); err != nil {
		return err
	}
	return pooled.ExplainFull(to.Pool, durable.SyncFilesystem(to.Draft()))
}
