package pooled

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// DescribeSnapshot completes a new snapshot from its volume's record, and returns its place, which is in the volume's
// pool.
func DescribeSnapshot(s *volume.Snapshot, e pool.Entry, r pool.Record) pool.SnapshotEntry {
	claim, name := s.Of.Claim, s.Of.GivenName // The caller knows these better than the record does.
	s.Of, s.Capacity, s.Pool = r.Spec, r.Capacity, e.Pool.Name
	s.Of.FSType = string(r.FSType)
	if claim != "" {
		s.Of.Claim, s.Of.GivenName = claim, name
	}
	return pool.SnapshotEntry{Pool: e.Pool, ID: s.ID}
}

// KeepSnapshot gives a draft that has been flushed its name and its record.
func KeepSnapshot(e pool.SnapshotEntry, s *volume.Snapshot) error {
	if err := durable.Rename(e.Draft(), e.Data()); err != nil {
		return err
	}
	return e.WriteRecord(s)
}

// LocateSnapshot finds a snapshot's place in its pool. It fails if the pool is not there.
func (b Base) LocateSnapshot(s *volume.Snapshot) (pool.SnapshotEntry, error) {
	e, err := b.Locate(&volume.Volume{Spec: s.Of, DriverState: volume.DriverState{Pool: s.Pool}})
	return pool.SnapshotEntry{Pool: e.Pool, ID: s.ID}, err
}

// FindSnapshot returns the path of a snapshot's image or directory. It fails unless that is there, and is complete.
func (b Base) FindSnapshot(s *volume.Snapshot) (string, error) {
	e, err := b.LocateSnapshot(s)
	if err != nil {
		return "", err
	}
	if !pool.Exists(e.Data()) {
		return "", volume.Errorf(volume.ErrNotFound, "%s is missing; restore it, or delete the snapshot", e.Data())
	}
	if _, err := e.ReadRecord(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err // A newer Berth may store its snapshots in another way.
	}
	return e.Data(), nil
}

// DeleteSnapshot implements volume.Snapshotter.
func (b Base) DeleteSnapshot(ctx context.Context, s *volume.Snapshot) error {
	e, err := b.LocateSnapshot(s)
	if err != nil || !pool.Exists(e.Pool.Path) {
		return volume.Untouched(err)
	}
	// The record goes first, and durably, so that half a directory is never adopted as a snapshot.
	if err := pool.Remove(e.RecordPath(), durable.Draft(e.RecordPath())); err != nil {
		return volume.Untouched(err)
	}
	if err := durable.Sync(e.Pool.Path); err != nil {
		return err
	}
	for _, path := range []string{e.Draft(), e.Data()} {
		if err := quota.Remove(ctx, path); err != nil {
			return err
		}
	}
	_ = e.Pool.Remeasure(ctx, s.Of.ID) // After a failure the pool only offers too little for a while.
	return durable.Sync(e.Pool.Path)
}

// BeginProvisionFrom checks that a new volume can be made from a snapshot. It returns the volume's options, its place
// and the path of the snapshot's data. Its failures are refusals.
func (b Base) BeginProvisionFrom(
	v *volume.Volume,
	s *volume.Snapshot,
) (o Options, e pool.Entry, from string, err error) {
	if o, err = Parse(v.Spec); err != nil {
		return o, e, "", err
	}
	if e, err = b.Locate(v); err == nil {
		from, err = b.FindSnapshot(s)
	}
	if err != nil {
		return o, e, "", volume.Errorf(volume.ErrRefused, "%w", err)
	}
	v.Pool = e.Pool.Name
	return o, e, from, nil
}

// BeginRollback returns the place and the record of a volume, and the path of the snapshot that it is to go back to.
func (b Base) BeginRollback(
	v *volume.Volume,
	s *volume.Snapshot,
) (e pool.Entry, r pool.Record, from string, err error) {
	if e, err = b.Locate(v); err != nil {
		return e, r, "", err
	}
	if r, err = e.ReadRecord(); err != nil {
		return e, r, "", err
	}
	if err := s.CheckFitsIn(r.Capacity); err != nil {
		return e, r, "", err
	}
	from, err = b.FindSnapshot(s)
	return e, r, from, err
}

// ExplainFull turns the kernel's word for a full pool into volume.ErrNoSpace. It returns any other error as it is.
func ExplainFull(p pool.Pool, err error) error {
	if full := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT); full && !errors.Is(err, volume.ErrNoSpace) {
		return volume.Errorf(volume.ErrNoSpace, "pool %s is too full: %w; free some space", p.Name, err)
	}
	return err
}

// TooSmall is the error of a new volume that has no room for the files with which it is filled.
func TooSmall(capacity int64) error {
	return volume.Errorf(volume.ErrTooSmall, "the files do not fit in %s; ask for more with --size",
		volume.FormatSize(capacity))
}
