package image

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file takes snapshots. One is a reflink of the image where the pool has those, and a sparse copy elsewhere.

// A capture is the state of one snapshot while it is being taken.
type capture struct {
	volume.Capture
	entry        pool.Entry
	image, draft *os.File
	// device is nil unless the image is on a loop device.
	device *loop.Device
	// sharing is nil unless the draft shares the image's blocks.
	sharing *pool.Sharing
}

// BeginSnapshot implements volume.Snapshotter.
func (d *Driver) BeginSnapshot(
	ctx context.Context, v *volume.Volume, s *volume.Snapshot, _ bool,
) (*volume.Capture, error) {
	e, r, err := d.find(v)
	if err != nil {
		return nil, err
	}
	place, c := pooled.DescribeSnapshot(s, e, r), &capture{entry: e}
	c.Close = func() { c.close(ctx) }
	c.Keep = func(ctx context.Context) error { return pooled.ExplainFull(e.Pool, c.keep(ctx, place, s)) }
	if err := c.begin(ctx, v, place, r.Thin || s.Thin); err != nil {
		c.Close()
		return nil, pooled.ExplainFull(e.Pool, err)
	}
	return &c.Capture, nil
}

func (c *capture) begin(ctx context.Context, v *volume.Volume, place pool.SnapshotEntry, thin bool) (err error) {
	if err := c.findWriters(v); err != nil {
		return err
	}
	if c.image, err = os.Open(c.entry.Image()); err != nil {
		return err
	}
	if c.draft, err = os.OpenFile(place.Draft(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	if !filesystem.CopiesOnWrite(c.image) { // Btrfs shares blocks only between files that agree on this.
		filesystem.OverwriteInPlace(c.draft)
	}
	prepare := c.prepareCopy
	if extent.CanShare(c.image, c.draft) {
		prepare = func(ctx context.Context) error { return c.prepareReflink(ctx, thin) }
	}
	info, err := c.image.Stat()
	if err != nil {
		return err
	}
	if err := c.draft.Truncate(info.Size()); err != nil {
		return err
	}
	if err := prepare(ctx); err != nil || c.device != nil {
		return err
	}
	// Nothing can change an image that is on no device, so the writers of other volumes need not wait for it.
	take := c.Take
	c.Take, c.Slow = nil, false
	return take(ctx)
}

// findWriters asks the kernel what can write to the image, and flushes what has been written so far.
func (c *capture) findWriters(v *volume.Volume) error {
	staged, err := mount.Is(v.StagePath)
	if err != nil {
		return err
	}
	below := crypt.Beneath(v.Device)
	c.device, err = loop.Find(c.entry.Image(), below)
	switch notAttached := errors.Is(err, loop.ErrNotAttached); {
	case staged && (notAttached || err == nil && c.device.Path() != below):
		return volume.Errorf(volume.ErrRefused, "it is not mounted from %s; `berth describe volume %s` says more",
			c.entry.Image(), v.ID)
	case notAttached:
		return nil
	case err != nil:
		return err
	case staged && !v.Block:
		c.Freeze = v.StagePath
		return durable.SyncFilesystem(v.StagePath)
	}
	c.Unpaused, c.Watch = true, c.device.WatchWrites
	if staged && below != v.Device { // A mapping has a cache of its own.
		top := v.Device
		c.Watch = func() (func() bool, error) {
			if err := durable.Sync(top); err != nil {
				return nil, err
			}
			return c.device.WatchWrites()
		}
		return durable.Sync(top)
	}
	return durable.Sync(c.device.Path())
}

func (c *capture) prepareCopy(context.Context) error {
	bytes, err := extent.DataBytes(c.image)
	if err != nil {
		return err
	}
	c.Slow = true
	c.Take = func(ctx context.Context) error {
		return pooled.ExplainFull(c.entry.Pool, extent.CopyDataToCache(ctx, c.image, c.draft))
	}
	return c.entry.Pool.FitsCopy(bytes)
}

func (c *capture) prepareReflink(ctx context.Context, thin bool) error {
	extents, err := extent.Read(c.image)
	if err != nil {
		return err
	}
	shared := extent.Extent.Written
	if c.entry.Pool.OnBtrfs() { // Btrfs takes all of a reserved extent for shared once any part of it is.
		shared = func(extent.Extent) bool { return true }
	}
	if c.sharing, err = c.entry.BeginSharing(ctx, pool.CostOfOverwriting(extents, shared), thin); err != nil {
		return err
	}
	follower := extent.Follow(c.image, c.draft)
	c.Take = follower.Finish
	if c.Unpaused {
		c.Take, c.Atomic = follower.FinishAtOnce, true
	} else if c.Freeze == "" {
		return nil
	}
	return follower.CatchUp(ctx)
}

func (c *capture) keep(ctx context.Context, place pool.SnapshotEntry, s *volume.Snapshot) error {
	if err := c.draft.Sync(); err != nil {
		return err
	}
	_ = unix.Fadvise(int(c.draft.Fd()), 0, 0, unix.FADV_DONTNEED) // Nobody is about to read a copy.
	if c.sharing != nil {
		if err := c.sharing.Confirm(ctx); err != nil {
			return err
		}
	}
	return pooled.KeepSnapshot(place, s)
}

func (c *capture) close(ctx context.Context) {
	_, _ = c.image.Close(), c.draft.Close() // Either may be nil. The draft has been flushed if it is kept.
	if c.device != nil {
		c.device.Close()
	}
	if c.sharing != nil {
		c.sharing.End(ctx)
	}
}

// MeasureSnapshot implements volume.SnapshotMeasurer.
func (d *Driver) MeasureSnapshot(s *volume.Snapshot) (int64, error) {
	path, err := d.FindSnapshot(s)
	if err != nil {
		return 0, err
	}
	image, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	extents, err := extent.Read(image)
	if errors.Is(err, errors.ErrUnsupported) { // A filesystem that has no extent maps shares nothing.
		return extent.DataBytes(image)
	}
	return extents.Bytes(1, func(e extent.Extent) bool { return !e.Shared() }), err
}
