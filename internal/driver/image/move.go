package image

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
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
	return release(context.Background(), e.Image(), v.Device)
}

// Describe implements volume.Mover.
func (d *Driver) Describe(v *volume.Volume) (s volume.Shape, err error) {
	if s, err = d.Base.Describe(v); err != nil {
		return s, err
	}
	e, err := d.Locate(v)
	if err != nil {
		return s, err
	}
	info, err := os.Stat(e.Image())
	if err != nil {
		return s, err
	}
	if s.ImageSize, s.ImageBytes = info.Size(), info.Size(); s.Thin {
		s.ImageBytes -= pool.HolesIn(e.Image())
	}
	return s, nil
}

// PrepareMove implements volume.Mover.
func (d *Driver) PrepareMove(
	ctx context.Context, v *volume.Volume, name string, s volume.Shape,
) (none volume.Draft, err error) {
	to, err := d.LocateSpare(v, name)
	if err != nil {
		return none, err
	}
	if info, missing := os.Stat(to.Draft()); missing != nil {
		err = to.Pool.FitsCopy(s.ImageBytes)
	} else if info.Size() > s.ImageSize { // A growth has failed, and was taken back.
		err = os.Truncate(to.Draft(), s.ImageSize)
	}
	if err == nil {
		err = to.Pool.Extend(ctx, to.Draft(), s.ImageSize, s.Thin)
	}
	return volume.Draft{Path: to.Draft(), Reserved: !s.Thin}, err
}

// FlushMove implements volume.Mover.
func (d *Driver) FlushMove(v *volume.Volume, name string, s volume.Shape) error {
	to, err := d.LocateSpare(v, name)
	if err != nil {
		return err
	}
	if !s.Thin && pool.HolesIn(to.Draft()) > 0 { // Zeros are copied as holes.
		if err := pool.FillHoles(to.Draft()); err != nil {
			return pooled.ExplainFull(to.Pool, err)
		}
	}
	if err := durable.Sync(to.Draft()); err != nil {
		return pooled.ExplainFull(to.Pool, err)
	}
	return durable.Sync(to.Pool.Path)
}
