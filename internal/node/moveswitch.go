package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the end of a move: the switch from one copy to the other, and the removal of the spare one.

// switchPools makes the new copy the volume. If that fails, the old one stays the volume, and the move is given up.
func (j *job) switchPools(ctx context.Context) error {
	failure := runStep(ctx, j, stepMove, func(_ context.Context, d volume.Mover, v *volume.Volume) error {
		shape, err := d.Describe(v)
		if err != nil {
			return err
		}
		return d.CommitMove(v, j.Move.To, shape)
	})
	if failure == nil {
		failure = j.commitSwitch(ctx)
	}
	if failure != nil && ctx.Err() != nil { // The next job on the volume tries again.
		return failure
	} else if failure != nil {
		j.Move.Phase, j.Move.Twin = store.MoveRetiring, ""
		if err := j.save(); err != nil {
			return err
		}
	}
	j.retireSpare(ctx)
	return failure
}

// commitSwitch moves the volume and its snapshots in one transaction.
func (j *job) commitSwitch(ctx context.Context) error {
	from, to := j.DriverState.Pool, j.Move.To
	snapshots, err := j.m.snapshotsToMove(j.Spec.ID, to)
	if err != nil {
		return err
	}
	var ids []volume.ID
	for _, s := range snapshots {
		ids = append(ids, volume.ID(s.ID))
	}
	release, err := j.m.Store.LockVolumes(ctx, store.SnapshotLock, ids) // A clone may be reading the old copy.
	if err != nil {
		return err
	}
	defer release()
	moved := *j.Volume
	moved.Spec, moved.DriverState.Pool = pool.Relocated(j.Spec, to), to
	moved.Move = &store.Move{To: to, Spare: from, Phase: store.MoveRetiring, CaughtUp: true}
	if err := j.m.Store.Update(func(tx store.Tx) error {
		for _, id := range ids {
			if err := switchSnapshot(tx, volume.SnapshotID(id)); err != nil {
				return err
			}
		}
		return tx.PutVolume(&moved)
	}); err != nil {
		return err
	}
	*j.Volume = moved
	j.recordEvent(store.Event{Reason: "Moved", Message: fmt.Sprintf("it was moved from pool %s to pool %s", from, to)})
	return nil
}

func switchSnapshot(tx store.Tx, id volume.SnapshotID) error {
	s, err := store.OrNil(tx.Snapshot(id))
	if s == nil || !s.Usable() || lacksCopy(s) { // It is being deleted, from both pools.
		return err
	}
	s.Pool, s.Spare.Pool = s.Spare.Pool, s.Pool
	return tx.PutSnapshot(s)
}

// finishSwitch completes a switch that was interrupted, before the volume is used. The volume can be used even if the
// other pool has failed.
func (j *job) finishSwitch(ctx context.Context) error {
	if j.Move == nil {
		return nil
	}
	problem := j.Problem
	switch j.Move.Phase {
	case store.MoveSwitching:
		if err := j.switchPools(ctx); j.Move.Phase == store.MoveSwitching {
			return err
		} else if err != nil {
			j.warn("MoveFailed", fmt.Sprintf("%v; it stays in pool %s", err, j.DriverState.Pool))
		}
	case store.MoveRetiring:
		if !j.m.Store.Locked(store.OperationLock, string(j.Spec.ID)) { // A cancelled pass may still be writing.
			j.retireSpare(ctx)
		}
	default:
	}
	if j.stuck == nil {
		j.Problem = problem
	}
	return j.save() // No workload may write to the volume while the journal could still repeat the switch.
}

// retireSpare takes the volume's name from the spare copy. It tries only once, so that a drive which hangs does not
// hold up every mount. After a failure dropSpare tries again, and reports it.
func (j *job) retireSpare(ctx context.Context) {
	spare := j.Move.Spare
	_ = runStep(ctx, j, stepMove, func(ctx context.Context, d volume.Mover, v *volume.Volume) error {
		if _, err := d.Storage(ctx, v); err != nil { // The spare copy may be the last one.
			return err
		}
		_, err := d.RetireCopy(ctx, v, spare)
		return err
	})
	j.Move.Phase = store.MoveDropping
}

// dropSpare erases the copies that a move no longer needs, and then forgets the move. Unless the volume is being
// deleted, it first makes sure that the copies which are to stay are there.
func (x *mover) dropSpare(ctx context.Context) error {
	var d volume.Mover
	var v *volume.Volume
	var spare string
	if err := x.step(ctx, func(j *job) (err error) {
		if err := j.finishSwitch(ctx); err != nil || j.Move == nil || j.Move.Phase == store.MoveCopying {
			return err
		}
		if d, err = copier[volume.Mover](j.m, j.Plan.Driver); err != nil {
			return err
		}
		if _, err := j.locate(ctx); err != nil && !x.deleting {
			return errMayBeLastCopy(j.Move.Spare, err)
		}
		v, spare = j.m.unlocked(j.Volume), j.Move.Spare
		return nil
	}); err != nil || v == nil {
		return err
	}
	x.Step(ctx, "removing the copy in pool "+spare, 0)
	// The snapshots go first, since they may share blocks that are to be wiped.
	if err := x.dropSpareSnapshots(ctx, d); err != nil {
		return err
	}
	if _, err := pool.Find(x.m.Config, spare); err == nil { // A pool that has been given up has nothing to remove.
		if err := x.erase(ctx, d, v, spare); err != nil {
			return err
		}
	}
	return x.step(ctx, func(j *job) error {
		j.Move = nil
		return nil
	})
}

// ErrMayBeLastCopy is the kind of error of a move that keeps its spare copy, because the other one is not there.
var ErrMayBeLastCopy = errors.New("the spare copy may be the last one")

func errMayBeLastCopy(spare string, cause error) error {
	return volume.Errorf(ErrMayBeLastCopy, "what the move has left in pool %s may be the last copy, "+
		"and is kept, since %w", spare, cause)
}

// forgetMove ends a move, and leaves all of its copies as they are.
func (x *mover) forgetMove(ctx context.Context) error {
	snapshots, err := x.m.Store.SnapshotsOf(x.id)
	if err != nil {
		return err
	}
	for _, each := range snapshots {
		if err := x.m.withSnapshot(ctx, each.ID, func(s *store.Snapshot) error {
			s.Spare = nil
			return x.m.Store.PutSnapshot(s)
		}); err != nil {
			return err
		}
	}
	return x.step(ctx, func(j *job) error {
		j.Move = nil
		return nil
	})
}

func (x *mover) erase(ctx context.Context, d volume.Mover, v *volume.Volume, spare string) error {
	path, err := d.RetireCopy(ctx, v, spare)
	if err != nil {
		return err
	}
	if path != "" && x.wipe != nil {
		if err := x.wipe(ctx, x.op, path); err != nil {
			return err
		}
	}
	return d.DropCopy(ctx, v, spare)
}

// dropSpareSnapshots removes the spare copies of the volume's snapshots, and the twin that the move may have taken.
func (x *mover) dropSpareSnapshots(ctx context.Context, d volume.Mover) error {
	if err := x.op.Reads(); err != nil {
		return err
	}
	snapshots, err := x.m.Store.SnapshotsOf(x.id)
	for _, each := range snapshots {
		if each.TemporaryFor == x.id {
			x.dropTemporary(ctx, each)
		} else if each.Spare == nil {
			continue
		} else if err := x.m.withSnapshot(ctx, each.ID, func(s *store.Snapshot) error {
			if _, err := d.FindSnapshot(&s.Snapshot); err != nil && s.Spare != nil {
				return errMayBeLastCopy(s.Spare.Pool, err)
			}
			return x.m.dropSpareOf(ctx, s)
		}); err != nil {
			return err
		}
	}
	return err
}

// spareOf returns a snapshot as it is in the pool of its spare copy.
func spareOf(s *store.Snapshot) *volume.Snapshot {
	spare := s.Snapshot
	spare.Pool = s.Spare.Pool
	return &spare
}

// dropSpareOf removes a snapshot's spare copy, if it has one. The caller holds the snapshot's lock.
func (m *Manager) dropSpareOf(ctx context.Context, s *store.Snapshot) error {
	if s.Spare == nil {
		return nil
	}
	d, err := copier[volume.Copier](m, s.Driver)
	if err != nil {
		return err
	}
	if s.Spare.Whole { // No switch may take half a copy for a whole one.
		s.Spare.Whole = false
		if err := m.Store.PutSnapshot(s); err != nil {
			return err
		}
	}
	if _, err := pool.Find(m.Config, s.Spare.Pool); err == nil && s.Spare.Pool != s.Pool {
		if err := d.DeleteSnapshot(ctx, spareOf(s)); err != nil {
			return err
		}
	}
	s.Spare = nil
	return m.Store.PutSnapshot(s)
}

// explainFull turns the kernel's word for a full disk into a sentence about the named pool.
func (m *Manager) explainFull(name string, failure error) error {
	p, err := pool.Find(m.Config, name)
	if err != nil {
		return failure
	}
	return driver.ExplainFull(p, failure)
}
