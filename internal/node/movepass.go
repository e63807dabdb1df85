package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has one pass of a move. It brings the snapshots' copies up to date, and then the volume's draft.
//
// It finds what the draft lacks by comparing, so it can begin with whatever an interrupted pass has left. If the volume
// is in use and its snapshots are quick, the pass copies a temporary snapshot, and keeps that as the draft's twin. The
// next pass then reads only the blocks that the volume no longer shares with the twin.

// A pass is what is known when one begins.
type pass struct {
	driver volume.Mover
	volume *volume.Volume
	to     string
	// source is the volume's own image or directory.
	source string
	shape  volume.Shape
	draft  volume.Draft
	// unused is set if nothing had the volume.
	unused bool
	twin   volume.SnapshotID
	// equalsTwin is set if the draft is still the one that was made from the twin.
	equalsTwin bool
}

// stampOf returns a text that changes when a file or a directory is replaced, or "" if there is none.
func stampOf(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Ino, st.Ctim.Nano())
}

// pass makes one pass, and switches the volume if it can. It reports whether another pass would get further.
func (x *mover) pass(ctx context.Context) (again bool, err error) {
	var p *pass
	if err := x.step(ctx, func(j *job) (err error) {
		p, err = j.beginPass(ctx)
		return err
	}); err != nil || p == nil {
		return false, err
	}
	x.hasCopied = true
	if p.twin != "" {
		defer x.dropTemporary(ctx, &store.Snapshot{Snapshot: volume.Snapshot{ID: p.twin}})
	}
	if err := x.copySnapshots(ctx, p); err != nil {
		return false, err
	}
	twin, failure := x.copyVolume(ctx, p)
	stamp := stampOf(p.draft.Path)
	err = x.step(ctx, func(j *job) (err error) {
		again, err = j.endPass(ctx, twin, stamp, failure)
		return err
	})
	if err != nil && twin != nil {
		x.dropTemporary(ctx, twin)
	}
	return again, err
}

// beginPass returns nil if the move has nothing left to copy.
func (j *job) beginPass(ctx context.Context) (p *pass, err error) {
	if err := j.provision(ctx); err != nil || j.Move == nil || j.Move.Phase != store.MoveCopying {
		return nil, err
	}
	p = &pass{to: j.Move.To, unused: len(j.Uses) == 0}
	if p.driver, err = copier[volume.Mover](j.m, j.Plan.Driver); err != nil {
		return nil, err
	}
	if p.unused {
		if err := j.proveUnused(ctx); err != nil {
			return nil, err
		}
	}
	if p.source, err = j.locate(ctx); err != nil {
		return nil, err
	}
	shape, draft := new(volume.Shape), new(volume.Draft) // A stuck call may still write these.
	if err := runStep(ctx, j, stepMove, func(ctx context.Context, d volume.Mover, v *volume.Volume) (err error) {
		if *shape, err = d.Describe(v); err == nil {
			*draft, err = d.PrepareMove(ctx, v, p.to, *shape)
		}
		return err
	}); err != nil {
		return nil, err
	}
	// From its first write on, the draft no longer equals the twin. So only this very pass may rely on that.
	p.shape, p.draft, p.volume, p.twin = *shape, *draft, j.m.unlocked(j.Volume), j.Move.Twin
	p.equalsTwin = j.Move.DraftStamp != "" && j.Move.DraftStamp == stampOf(draft.Path)
	j.Move.Twin, j.Move.Undisturbed, j.Move.Problem = "", p.unused, ""
	return p, nil
}

func (j *job) proveUnused(ctx context.Context) error {
	if err := j.takeDownIfUnused(ctx); err != nil {
		return err
	}
	return runStep(ctx, j, stepVerify, func(_ context.Context, d volume.Mover, v *volume.Volume) error {
		return d.ProveUnused(v)
	})
}

// copyVolume brings the draft up to date. It returns the draft's new twin, if it has taken one.
func (x *mover) copyVolume(ctx context.Context, p *pass) (twin *store.Snapshot, err error) {
	difference := stream.Difference{New: p.source, Old: p.draft.Path}
	if old, _ := x.m.FindSnapshot(ctx, p.twin); old != nil && p.equalsTwin { // Without it, the pass only reads more.
		difference.Twin, _ = p.driver.FindSnapshot(&old.Snapshot)
	}
	if !p.unused && p.driver.SnapshotIsQuick(p.volume) {
		// A pool is often left because it is full, so the move goes on if it has no room for a snapshot.
		request := SnapshotRequest{Members: []SnapshotMember{{Volume: ByID(x.id)}}}
		if taken, _ := x.temporarySnapshots(ctx, request); taken != nil {
			twin = taken[0]
			if difference.New, err = p.driver.FindSnapshot(&twin.Snapshot); err != nil {
				return twin, err
			}
		}
	}
	touched, err := x.copy(ctx, "copying to pool "+p.to, difference, p.draft, p.to)
	if err != nil {
		return twin, x.m.explainFull(p.to, err)
	}
	if err := p.driver.FlushMove(p.volume, p.to, p.shape); err != nil || !p.unused && twin == nil {
		return twin, err
	}
	difference.Only = touched
	return twin, x.verify(ctx, "verifying", difference)
}

// endPass switches the volume if the pass has made an exact copy. Failure is how the copying of the volume ended.
func (j *job) endPass(ctx context.Context, twin *store.Snapshot, stamp string, failure error) (again bool, err error) {
	if j.Move == nil || j.Move.Phase != store.MoveCopying {
		return false, operation.ErrCancelled
	}
	if usedMeanwhile := twin == nil && !j.Move.Undisturbed; usedMeanwhile && errors.Is(failure, stream.ErrDiffers) {
		failure = nil
	} else if errors.Is(failure, stream.ErrDiffers) {
		return false, fmt.Errorf("its copy in pool %s does not read back as it was written: %w", j.Move.To, failure)
	}
	if failure != nil {
		return false, failure
	}
	if j.Move.CaughtUp = true; twin != nil {
		j.Move.Twin, j.Move.DraftStamp = twin.ID, stamp
	}
	if len(j.Uses) > 0 {
		return false, nil
	}
	snapshots, err := j.m.snapshotsToMove(j.Spec.ID, j.Move.To)
	if !j.Move.Undisturbed || j.Rollback != nil || slices.ContainsFunc(snapshots, lacksCopy) || err != nil {
		return true, err
	}
	if err := j.proveUnused(ctx); err != nil {
		return false, err
	}
	j.Move.Phase = store.MoveSwitching
	return false, j.switchPools(ctx)
}

// snapshotsToMove returns the snapshots of a volume that are not in the named pool, the oldest first.
func (m *Manager) snapshotsToMove(id volume.ID, to string) ([]*store.Snapshot, error) {
	all, err := m.Store.SnapshotsOf(id)
	return slices.DeleteFunc(all, func(s *store.Snapshot) bool { return !s.Usable() || s.Pool == to }), err
}

func lacksCopy(s *store.Snapshot) bool { return s.Spare == nil || !s.Spare.Whole }

// copySnapshots copies each snapshot as its changes since the one before, so that the copies share blocks if they can.
func (x *mover) copySnapshots(ctx context.Context, p *pass) error {
	snapshots, err := x.m.snapshotsToMove(x.id, p.to)
	if err != nil {
		return err
	}
	for i, s := range snapshots {
		if !lacksCopy(s) {
			if _, err := p.driver.FindSnapshot(spareOf(s)); err == nil { // The pool may have lost it since.
				continue
			}
		}
		ids := []volume.SnapshotID{s.ID}
		if i > 0 {
			ids = append(ids, snapshots[i-1].ID)
		}
		held, err := x.read(ctx, ids...)
		if errors.Is(err, ErrSourceMissing) {
			return x.copySnapshots(ctx, p)
		} else if err == nil {
			err = x.copySnapshot(ctx, p, held)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("snapshot %s: %w", s.Name, x.m.explainFull(p.to, err))
		}
	}
	if len(snapshots) == 0 {
		return nil
	}
	return x.op.Reads()
}

// copySnapshot copies the first of the snapshots. The second, if there is one, may have a copy to start from.
func (x *mover) copySnapshot(ctx context.Context, p *pass, snapshots []*store.Snapshot) (err error) {
	s := snapshots[0]
	var difference stream.Difference
	var base *volume.Snapshot
	if len(snapshots) > 1 && !lacksCopy(snapshots[1]) {
		base = spareOf(snapshots[1])
		if difference.Old, err = p.driver.FindSnapshot(&snapshots[1].Snapshot); err != nil {
			return err
		}
		difference.Twin = difference.Old
	}
	if difference.New, err = p.driver.FindSnapshot(&s.Snapshot); err != nil {
		return err
	}
	contents := volume.Contents{Write: func(draft volume.Draft) error {
		if _, err := x.copy(ctx, "copying snapshot "+s.Name, difference, draft, p.to); err != nil {
			return err
		}
		if err := durable.SyncFilesystem(draft.Path); err != nil {
			return err
		}
		return x.verify(ctx, "verifying snapshot "+s.Name, stream.Difference{New: difference.New, Old: draft.Path})
	}}
	if contents.ImageSize, _, err = p.driver.ImageSize(&s.Snapshot); err != nil {
		return err
	}
	s.Spare = &store.SpareCopy{Pool: p.to}
	if err := x.m.setSpare(ctx, s.ID, *s.Spare); err != nil {
		return err
	}
	if err := p.driver.ReceiveSnapshot(ctx, spareOf(s), base, contents); err != nil {
		return err
	}
	return x.m.setSpare(ctx, s.ID, store.SpareCopy{Pool: p.to, Whole: true})
}

// setSpare records a snapshot's spare copy. One that is about to be made replaces what an interrupted try has left.
func (m *Manager) setSpare(ctx context.Context, id volume.SnapshotID, spare store.SpareCopy) error {
	return m.withSnapshot(ctx, id, func(s *store.Snapshot) error {
		if !spare.Whole {
			if err := m.dropSpareOf(ctx, s); err != nil {
				return err
			}
		}
		s.Spare = &spare
		return m.Store.PutSnapshot(s)
	})
}
