package quota

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	fsquota "github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file takes snapshots of directories, and makes volumes from them. On btrfs both are subvolume snapshots.
// Elsewhere they are copies of the files, which share their blocks if the pool has reflinks.

// BeginSnapshot implements volume.Snapshotter.
func (d *Driver) BeginSnapshot(
	ctx context.Context, v *volume.Volume, s *volume.Snapshot, writable bool,
) (*volume.Capture, error) {
	e, r, err := d.find(v)
	if err != nil {
		return nil, err
	}
	place, isSubvolume := pooled.DescribeSnapshot(s, e, r), fsquota.IsSubvolume(e.Directory())
	c := &volume.Capture{Keep: func(context.Context) error {
		if err := durable.SyncFilesystem(e.Pool.Path); err != nil {
			return err
		}
		return pooled.KeepSnapshot(place, s)
	}}
	if isSubvolume {
		err = checkNothingLeftOut(e)
	} else {
		err = checkNoWriter(v, e, writable)
	}
	if err != nil {
		return nil, err
	}
	tally, _ := fsquota.Measure(e.Directory()) // A directory that has lost its quota group is not counted.
	if !s.Thin && !r.Thin || !e.Pool.MayShare() {
		err = e.Pool.FitsCopy(tally.Used)
	} else {
		err = e.Pool.Fits(tally.Used, true)
	}
	if err != nil {
		return nil, err
	}
	if !isSubvolume {
		return c, pooled.ExplainFull(e.Pool, tree.Copy(ctx, e.Directory(), place.Draft()))
	}
	c.Unpaused, c.Atomic = writable, true
	c.Take = func(context.Context) error { return fsquota.Snapshot(e.Directory(), place.Draft(), true) }
	return c, nil
}

// checkNothingLeftOut refuses a snapshot that would lack some of a subvolume's files, which a rollback would then lose.
func checkNothingLeftOut(e pool.Entry) error {
	nested, err := fsquota.HoldsSubvolumes(e.Directory())
	if nested {
		return volume.Errorf(volume.ErrRefused, "it has btrfs subvolumes inside it, whose files a snapshot would "+
			"leave out; `btrfs subvolume list -o %s` names them; make those plain directories", e.Directory())
	}
	return err
}

// checkNoWriter refuses to copy a directory whose files may change meanwhile.
func checkNoWriter(v *volume.Volume, e pool.Entry, writable bool) error {
	if writable {
		return volume.Errorf(volume.ErrInUse, "it is in use, and as a directory of pool %s it can only be copied file "+
			"by file, which gives no single instant; stop what writes to it, or use an image or a btrfs pool",
			e.Pool.Name)
	}
	if staged, err := mount.Is(v.StagePath); err != nil || staged {
		return err
	}
	return mount.ProveUnused(e.Directory())
}

// MeasureSnapshot implements volume.SnapshotMeasurer. A copy counts in full, even if it shares blocks.
func (d *Driver) MeasureSnapshot(s *volume.Snapshot) (int64, error) {
	path, err := d.FindSnapshot(s)
	if err != nil {
		return 0, err
	}
	if fsquota.IsSubvolume(path) {
		tally, err := fsquota.Measure(path)
		return tally.Exclusive, err
	}
	return tree.Size(path)
}

// ProvisionFrom implements volume.Snapshotter.
func (d *Driver) ProvisionFrom(ctx context.Context, v *volume.Volume, s *volume.Snapshot) error {
	o, e, from, err := d.BeginProvisionFrom(v, s)
	if err != nil {
		return err
	}
	if pool.Exists(e.RecordPath()) {
		return d.Provision(ctx, v)
	}
	if err := s.CheckFitsIn(o.Size); err != nil {
		return err
	}
	if err := checkEnforced(e.Pool); err != nil {
		return err
	}
	if complete := pool.Exists(e.Directory()); !complete {
		if err := e.Pool.Fits(SpaceNeeded(o.Size), o.Thin); err != nil && !v.IsView() {
			return err
		}
		if err := buildDraft(ctx, e, from); err != nil {
			return errors.Join(pooled.ExplainFull(e.Pool, err), pooled.DiscardDrafts(context.WithoutCancel(ctx), e))
		}
		if err := durable.Rename(e.Draft(), e.Directory()); err != nil {
			return err
		}
	}
	v.Capacity = o.Size
	return applyLimit(e, pool.Record{Capacity: o.Size, Thin: o.Thin, Spec: v.Spec})
}

// buildDraft makes a directory with a quota group of its own and the files of a snapshot, durably.
func buildDraft(ctx context.Context, e pool.Entry, from string) error {
	if err := pooled.DiscardDrafts(ctx, e); err != nil {
		return err
	}
	if err := e.Pool.Mark(ctx); err != nil {
		return err
	}
	if err := copyDirectory(ctx, e.Pool, from, e.Draft()); err != nil {
		return err
	}
	return durable.SyncFilesystem(e.Draft())
}

// copyDirectory makes a directory with a quota group of its own and the files of a snapshot. It does not flush it.
func copyDirectory(ctx context.Context, p pool.Pool, from, to string) error {
	if fsquota.IsSubvolume(from) {
		if err := fsquota.Snapshot(from, to, false); !errors.Is(err, unix.EXDEV) {
			return err
		}
	}
	if err := makeDirectory(ctx, p, to); err != nil {
		return err
	}
	return tree.Copy(ctx, from, to)
}

// PrepareRollback implements volume.Snapshotter.
func (d *Driver) PrepareRollback(ctx context.Context, v *volume.Volume, s *volume.Snapshot) error {
	e, r, from, err := d.BeginRollback(v, s)
	if err != nil {
		return err
	}
	if pool.Exists(e.Directory()) {
		if err := mount.ProveUnused(e.Directory()); err != nil {
			return err
		}
	}
	if !fsquota.IsSubvolume(from) {
		bytes, err := tree.Size(from)
		if err == nil {
			err = e.Pool.FitsCopy(bytes)
		}
		if err != nil {
			return err
		}
	}
	if err := buildDraft(ctx, e, from); err != nil {
		return pooled.ExplainFull(e.Pool, err)
	}
	return fsquota.Limit(e.Draft(), SpaceNeeded(r.Capacity))
}

// CommitRollback implements volume.Snapshotter.
func (d *Driver) CommitRollback(ctx context.Context, v *volume.Volume, _ volume.SnapshotID) error {
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	if pool.Exists(e.Draft()) {
		if err := durable.Rename(e.Directory(), e.Replaced()); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if err := durable.Rename(e.Draft(), e.Directory()); err != nil {
			return err
		}
	}
	// The rollback is done, so this must not keep the volume from use.
	if err := pooled.DiscardDrafts(ctx, e); err != nil {
		v.Journal.Note("NotRemoved", "its former files still take space; remove "+e.Replaced()+": "+err.Error())
	}
	return nil
}

// AbortRollback implements volume.Snapshotter.
func (d *Driver) AbortRollback(ctx context.Context, v *volume.Volume) error {
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	return pooled.DiscardDrafts(ctx, e)
}
