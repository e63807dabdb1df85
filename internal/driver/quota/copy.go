package quota

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	fsquota "github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file implements volume.Copier.

var _ volume.Mover = (*Driver)(nil)

// ImageSize implements volume.Copier.
func (*Driver) ImageSize(s *volume.Snapshot) (length, capacity int64, err error) {
	return 0, s.Capacity, nil
}

// ReceiveSnapshot implements volume.Copier.
func (d *Driver) ReceiveSnapshot(ctx context.Context, s, base *volume.Snapshot, c volume.Contents) error {
	place, err := d.LocateSnapshot(s)
	if err != nil {
		return err
	}
	if err := checkEnforced(place.Pool); err != nil {
		return err
	}
	if err := place.Pool.Mark(ctx); err != nil {
		return err
	}
	resumed := c.Resume && pool.Exists(place.Draft())
	if resumed {
		base = nil
	}
	if err = d.beginSnapshotDraft(ctx, place, base); err == nil {
		err = writeWithin(c, volume.Draft{Path: place.Draft(), Resumed: resumed}, s.Capacity)
	}
	if err == nil && fsquota.IsSubvolume(place.Draft()) {
		err = fsquota.SetReadOnly(place.Draft())
	}
	if err == nil {
		err = durable.SyncFilesystem(place.Pool.Path)
	}
	if err == nil {
		err = pooled.KeepSnapshot(place, s)
	}
	return pooled.ExplainFull(place.Pool, err)
}

// beginSnapshotDraft makes a directory that has a quota group of its own, and the files of the base, which may be nil.
func (d *Driver) beginSnapshotDraft(ctx context.Context, place pool.SnapshotEntry, base *volume.Snapshot) error {
	if base == nil {
		return makeDirectory(ctx, place.Pool, place.Draft())
	}
	from, err := d.FindSnapshot(base)
	if err != nil {
		return err
	}
	if !fsquota.IsSubvolume(from) {
		bytes, err := tree.Size(from)
		if err != nil {
			return err
		}
		if err := place.Pool.FitsCopy(bytes); err != nil {
			return err
		}
	}
	return copyDirectory(ctx, place.Pool, from, place.Draft())
}

// writeWithin writes the contents to a draft, under their limit.
func writeWithin(c volume.Contents, d volume.Draft, capacity int64) error {
	draft := d.Path
	if err := fsquota.Limit(draft, c.MostBytes); err != nil {
		return err
	}
	top, err := mount.Clone(unix.AT_FDCWD, draft)
	if err != nil {
		return err
	}
	defer top.Close()
	failure := c.Write(volume.Draft{Path: top.Path(), Resumed: d.Resumed})
	if failure != nil && c.MostBytes > 0 {
		_ = durable.SyncFilesystem(draft) // Btrfs counts only what it has committed.
		if tally, _ := fsquota.Measure(draft); errors.Is(failure, unix.EDQUOT) || tally.Used > capacity {
			failure = pooled.TooSmall(capacity)
		}
	}
	return errors.Join(failure, fsquota.Limit(draft, 0))
}

// ProvisionWith implements volume.Copier.
func (d *Driver) ProvisionWith(ctx context.Context, v *volume.Volume, c volume.Contents) error {
	o, err := pooled.Parse(v.Spec)
	if err != nil {
		return err
	} else if c.ImageSize > 0 {
		return volume.BadOption("layout", "a quota volume is a directory, and cannot hold an image")
	}
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	if err := beginDraft(ctx, e, o.Size, o.Thin); err != nil {
		return err
	}
	if err = writeWithin(c, volume.Draft{Path: e.Draft()}, o.Size); err == nil {
		err = durable.SyncFilesystem(e.Draft())
	}
	if err == nil {
		err = durable.Rename(e.Draft(), e.Directory())
	}
	if err != nil {
		return pooled.ExplainFull(e.Pool, err)
	}
	v.Capacity = o.Size
	return applyLimit(e, pool.Record{Capacity: o.Size, Thin: o.Thin, Spec: v.Spec})
}

// beginDraft makes an empty directory that has a quota group of its own, if the pool can hold such a volume.
func beginDraft(ctx context.Context, e pool.Entry, capacity int64, thin bool) error {
	if err := checkEnforced(e.Pool); err != nil {
		return err
	}
	if err := e.Pool.Fits(SpaceNeeded(capacity), thin); err != nil {
		return err
	}
	return makeDirectory(ctx, e.Pool, e.Draft())
}

// MountTemporary implements volume.Copier.
func (d *Driver) MountTemporary(_ context.Context, s *volume.Snapshot, f func(mount string) error) error {
	path, err := d.FindSnapshot(s)
	if err != nil {
		return err
	}
	return mount.WithClone(path, f)
}

// WithFilesOf implements volume.Copier.
func (d *Driver) WithFilesOf(
	_ context.Context, v *volume.Volume, s *volume.Snapshot, f func(ofVolume, ofSnapshot string) error,
) error {
	e, _, from, err := d.BeginRollback(v, s)
	if err != nil {
		return err
	}
	return f(e.Directory(), from)
}
