package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// This file imports streams. A stream first becomes a temporary snapshot, so nothing changes until all of it has
// proved intact. A new volume is then made from that snapshot, or an existing one is rolled to it, and the transaction
// that decides this also makes the snapshot an ordinary one.

// KeepsSnapshot reports whether a new volume that is made from a stream keeps the stream's snapshot. A temporary one
// can never be the base of another stream, and one of another kind could not be applied.
func KeepsSnapshot(spec volume.Spec, h stream.Header) bool {
	return h.Snapshot.Name != "" && KindOf(spec) == h.Volume.Kind
}

// Import makes a volume from a stream that has no base. A directory's stream may become an image too.
func (m *Manager) Import(ctx context.Context, a Arrival, r *stream.Reader) error {
	if has, wanted := r.Header.Volume.Kind, KindOf(a.Spec); has != wanted && has != stream.Directory {
		return volume.Errorf(volume.ErrInvalid, "the stream has a volume's blocks (%s), so the new volume cannot "+
			"have another layout, filesystem or encryption; leave out the flags and options that ask for one", has)
	}
	fill := func(ctx context.Context, t *Transfer, d volume.Copier, v *volume.Volume) (s *store.Snapshot, err error) {
		if !KeepsSnapshot(a.Spec, r.Header) {
			return nil, d.ProvisionWith(ctx, v, t.contentsOf(ctx, r, v.Pool, v.Size))
		}
		if err := m.checkRoomForImport(v, r.Header); err != nil {
			return nil, err
		}
		if s, err = t.receive(ctx, v, nil, r); err != nil {
			return nil, err
		}
		t.Step(ctx, "making the volume from its snapshot", 0)
		return s, d.ProvisionFrom(ctx, v, &s.Snapshot)
	}
	return m.arrive(ctx, a, fill)
}

// checkRoomForImport refuses at once a volume that would prove too large only when all of its stream has come.
func (m *Manager) checkRoomForImport(v *volume.Volume, h stream.Header) error {
	p, err := pool.Find(m.Config, v.Pool)
	if err != nil {
		return err
	}
	return p.Fits(h.Size, driver.IsThin(v.Spec))
}

// contentsOf returns the contents of a stream, for a draft in the named pool that has that capacity.
func (t *Transfer) contentsOf(ctx context.Context, r *stream.Reader, poolName string, capacity int64) volume.Contents {
	c := volume.Contents{Foreign: true, Write: func(draft volume.Draft) error {
		progress := t.Step(ctx, "reading the stream", r.Header.Estimate)
		return r.Apply(ctx, draft.Path, t.m.rationed(progress, draft, poolName))
	}}
	if r.Header.Volume.Kind != stream.Directory {
		c.ImageSize, c.Ciphertext = r.Header.Size, r.Header.Volume.Kind.IsEncrypted()
	}
	// Changes may add all of their files before they remove the base's.
	if c.MostBytes = stream.TreeSize(capacity); r.Header.Base != nil {
		c.MostBytes *= 2
	}
	return c
}

// receive makes a temporary snapshot of a volume from a stream. The base is nil if the stream has none.
func (t *Transfer) receive(
	ctx context.Context, v *volume.Volume, base *store.Snapshot, r *stream.Reader,
) (*store.Snapshot, error) {
	h := r.Header
	record, err := t.m.Store.Volume(v.ID)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(h.Snapshot.Name, "temporary-"+t.op.UID()[:8])
	s := &store.Snapshot{Driver: record.Plan.Driver, Phase: store.SnapshotTaking, Snapshot: volume.Snapshot{
		ID: volume.SnapshotIDFor(string(v.ID), name), Name: name, Of: v.Spec, Capacity: h.Volume.Capacity,
		Taken: h.Snapshot.Taken, Pool: v.Pool, TemporaryFor: v.ID, Origin: h.Snapshot.Identity,
	}}
	if inside := h.Volume.Kind.Inside(); inside.HasFilesystem() {
		s.Of.FSType = string(inside)
	}
	inPool := s.Snapshot
	if h.Snapshot.Name != "" { // If the database is lost, a snapshot that is whole is worth adopting.
		inPool.TemporaryFor = ""
	}
	var from *volume.Snapshot
	if base != nil {
		from = &base.Snapshot
	}
	return s, t.m.makeSnapshot(ctx, s, func(d volume.Copier) error {
		return d.ReceiveSnapshot(ctx, &inPool, from, t.contentsOf(ctx, r, s.Pool, max(s.Capacity, v.Size)))
	})
}

// makeSnapshot puts a snapshot on record while its driver writes it. After a failure it removes both.
func (m *Manager) makeSnapshot(ctx context.Context, s *store.Snapshot, write func(volume.Copier) error) error {
	d, err := copier[volume.Copier](m, s.Driver)
	if err != nil {
		return err
	}
	held, err := m.Store.Lock(ctx, store.SnapshotLock, string(s.ID))
	if err != nil {
		return err
	}
	defer held.Release()
	if other, err := store.OrNil(m.findInAnyPhase(ctx, s.ID)); err != nil {
		return err
	} else if other != nil && other.Usable() {
		return volume.Errorf(volume.ErrConflict, "it has another snapshot called %s; delete that first", s.Name)
	} else if other != nil {
		if err := m.destroySnapshot(ctx, other, "an earlier try was interrupted"); err != nil {
			return err
		}
	}
	if err := m.Store.PutSnapshot(s); err != nil {
		return err
	}
	failure := write(d)
	if failure == nil {
		s.Phase = store.SnapshotReady
		if failure = m.Store.PutSnapshot(s); failure == nil {
			return nil
		}
	}
	return errors.Join(failure, m.destroySnapshot(context.WithoutCancel(ctx), s, "it could not be received"))
}

// keepSnapshot makes a temporary snapshot an ordinary one. It does nothing with nil.
func keepSnapshot(tx store.Tx, s *store.Snapshot) error {
	if s == nil {
		return nil
	}
	kept := *s
	kept.TemporaryFor = ""
	return tx.PutSnapshot(&kept)
}

// The kinds of refusal of ImportChanges.
var (
	ErrBaseMissing  = fmt.Errorf("the base is missing: %w", volume.ErrRefused)
	ErrWrittenSince = fmt.Errorf("it has been written since its base: %w", volume.ErrRefused)
)

// ImportChanges applies a stream that has a base to a volume that is not in use, and holds just what its copy of that
// base holds. The volume grows if the stream's has grown; its filesystem may have to follow at the next mount.
func (m *Manager) ImportChanges(ctx context.Context, id volume.ID, r *stream.Reader, pace Pace) error {
	if other := m.Inspect.Operation(id); other != "" { // That may be the export which feeds this very import.
		return volume.Errorf(volume.ErrInUse, "%s; try again when that has ended", other)
	}
	return m.transfer(ctx, operation.Import, []volume.ID{id}, pace, func(ctx context.Context, t *Transfer) error {
		base, err := t.findBase(ctx, id, r.Header)
		if err != nil {
			return err
		}
		var v *volume.Volume
		if err := m.withVolume(ctx, ByID(id), func(j *job) error {
			err := j.checkSameAs(ctx, t, base)
			v = j.m.unlocked(j.Volume)
			return err
		}); err != nil {
			return err
		}
		s, err := t.receive(ctx, v, base, r)
		if err != nil {
			return err
		}
		t.Step(ctx, "giving the volume its new contents", 0)
		keep := r.Header.Snapshot.Name != ""
		err = m.withVolume(ctx, ByID(id), func(j *job) error {
			if err := j.checkSameAs(ctx, t, base); err != nil { // It may have been mounted meanwhile.
				return err
			}
			return j.rollForward(ctx, s, keep)
		})
		if now, _ := m.Store.Snapshot(s.ID); now != nil && !now.Usable() { // FinishSnapshots reports a failure.
			t.dropTemporary(ctx, s)
		}
		return err
	})
}

func (t *Transfer) findBase(ctx context.Context, id volume.ID, h stream.Header) (*store.Snapshot, error) {
	all, err := t.m.Store.SnapshotsOf(id)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(all, func(s *store.Snapshot) bool { return s.Usable() && s.Identity() == h.Base.Identity })
	if i < 0 {
		return nil, ErrBaseMissing
	} else if has := KindOf(all[i].Of); has != h.Volume.Kind {
		return nil, volume.Errorf(volume.ErrInvalid, "the stream is not valid: it is of the kind %s, "+
			"and its base is %s", h.Volume.Kind, has)
	}
	found, err := t.read(ctx, all[i].ID)
	if err != nil {
		return nil, err
	} else if found[0].Identity() != h.Base.Identity {
		return nil, ErrBaseMissing
	}
	return found[0], nil
}

// checkSameAs fails unless a volume is unused, and holds the files of one of its snapshots. If it has been mounted for
// writing since it was given those, they are compared.
func (j *job) checkSameAs(ctx context.Context, t *Transfer, s *store.Snapshot) error {
	j.keepsProblem = true
	if err := j.takeDownIfUnused(ctx); err != nil {
		return err
	}
	if err := j.checkHasContents(ctx); err != nil || j.SameAs == s.Identity() {
		return err
	}
	problem := j.Problem
	failure := j.compareWith(ctx, t, s)
	ctx = context.WithoutCancel(ctx)
	if err := errors.Join(j.finishRollback(ctx), j.reconcile(ctx)); err != nil {
		return errors.Join(failure, err)
	}
	j.Problem = problem
	if errors.Is(failure, stream.ErrDiffers) {
		return volume.Errorf(ErrWrittenSince, "%w", failure)
	} else if failure == nil {
		j.SameAs = s.Identity()
	}
	return failure
}

func (j *job) compareWith(ctx context.Context, t *Transfer, s *store.Snapshot) error {
	if !j.Encrypted() { // Ciphertext is compared as it is, and so needs no key.
		if err := j.stage(ctx, volume.Use{}); err != nil {
			return err
		}
	}
	j.Rollback = &store.Rollback{To: s.ID, Name: s.Name} // Undoing this removes what the driver has made.
	return runStep(ctx, j, stepCompare, func(ctx context.Context, d volume.Copier, v *volume.Volume) error {
		return d.WithFilesOf(ctx, v, &s.Snapshot, func(ofVolume, ofSnapshot string) error {
			difference := stream.Difference{
				New:                  ofVolume,
				Old:                  ofSnapshot,
				Twin:                 ofSnapshot,
				IgnoreDirectoryTimes: true,
			}
			return t.verify(ctx, "comparing the volume with "+s.Name, difference)
		})
	})
}

// rollForward gives a volume the contents of a snapshot that has just been received.
func (j *job) rollForward(ctx context.Context, s *store.Snapshot, keep bool) error {
	if s.Capacity > PromisedSize(j.Volume) {
		if err := j.growDevice(ctx, s.Capacity); err != nil {
			return fmt.Errorf("it would have to grow to %s: %w", volume.FormatSize(s.Capacity), err)
		}
	}
	failure := j.prepareRollback(ctx, s)
	if failure == nil {
		j.HadSnapshots = true
		failure = j.m.commitRollbacks([]*job{j}, []*store.Rollback{committedRollback(s)}, func(tx store.Tx) error {
			if !keep {
				return nil
			}
			return keepSnapshot(tx, s)
		})
	}
	if failure != nil && j.stuck == nil {
		j.Problem = "" // The volume is as it was.
	}
	return errors.Join(failure, j.finishRollback(context.WithoutCancel(ctx)))
}
