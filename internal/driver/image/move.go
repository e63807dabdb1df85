package image

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the steps of a move between pools that are particular to an image.

// SnapshotIsQuick implements volume.Mover.
func (d *Driver) SnapshotIsQuick(v *volume.Volume) bool {
	e, _, err := d.find(v)
	if err != nil {
		return false
	}
	image, err := os.Open(e.Image())
	if err != nil {
		return false
	}
	defer image.Close()
	nameless, err := os.OpenFile(e.Pool.Path, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return false
	}
	defer nameless.Close()
	if !filesystem.CopiesOnWrite(image) {
		filesystem.OverwriteInPlace(nameless)
	}
	return extent.CanShare(image, nameless)
}

// ProveUnused implements volume.Mover.
func (d *Driver) ProveUnused(v *volume.Volume) error {
	e, _, err := d.find(v)
	if err != nil {
		return err
	}
	return loop.Release(e.Image(), v.Device)
}

// PrepareMove implements volume.Mover.
func (d *Driver) PrepareMove(ctx context.Context, v *volume.Volume, name string) (none volume.Draft, err error) {
	from, to, r, err := d.FindMove(v, name)
	if err != nil {
		return none, err
	}
	image, err := os.Open(from.Image())
	if err != nil {
		return none, err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return none, err
	}
	if !pool.Exists(to.Draft()) {
		bytes := info.Size()
		if r.Thin {
			bytes, err = extent.DataBytes(image)
		}
		if err == nil {
			err = to.Pool.FitsCopy(bytes)
		}
		if err != nil {
			return none, err
		}
	}
	if err := to.Pool.Extend(ctx, to.Draft(), info.Size(), r.Thin); err != nil {
		return none, err
	}
	return volume.Draft{Path: to.Draft(), Reserved: !r.Thin}, nil
}

// FlushMove implements volume.Mover.
func (d *Driver) FlushMove(v *volume.Volume, name string) error {
	_, to, r, err := d.FindMove(v, name)
	if err != nil {
		return err
	}
	if !r.Thin && pool.HolesIn(to.Draft()) > 0 { // Zeros are copied as holes.
		if err := pool.FillHoles(to.Draft()); err != nil {
			return pooled.ExplainFull(to.Pool, err)
		}
	}
	if err := durable.Sync(to.Draft()); err != nil {
		return pooled.ExplainFull(to.Pool, err)
	}
	return durable.Sync(to.Pool.Path)
}
