package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the steps that the receiver of a handover takes around its rounds: it puts the volumes on record, gives
// them their names, and in the end either opens them or drops them. Each step can be repeated.

// begin returns the record of a volume that is arriving, and makes that first if need be. It refuses a volume of which
// this node has anything else, so whatever a later step finds under the volume's name is the handover's own.
func (r *Receiver) begin(ctx context.Context, spec volume.Spec) (v *store.Volume, err error) {
	m := r.Manager
	err = m.locked(ctx, spec.ID, func(j *job) error {
		switch v = j.Volume; {
		case j.Arrival == nil:
		case j.Arrival.ID == r.ID && j.Arrival.Order == r.Order:
			return nil
		case j.Arrival.Committing:
			return j.errArriving()
		default: // Somebody has deleted the earlier order. Its draft is taken over, and none of that is trusted.
			j.Arrival = &store.Arrival{ID: r.ID, Order: r.Order, From: r.Peer, Pool: j.Arrival.Pool}
			return nil
		}
		plan, err := m.Drivers.Plan(ctx, spec)
		if err != nil {
			return err
		}
		p, err := pool.Find(m.Config, pool.NameFor(spec))
		if err == nil {
			err = p.Check()
		}
		if err != nil {
			return err
		}
		e := pool.Entry{Pool: p, ID: spec.ID}
		// A stale pod may have left a record of a volume that it did not find here.
		mayHoldData := j.Provision == store.Done || j.Served || j.Departure != nil
		if mayHoldData || pool.Exists(e.Image()) || pool.Exists(e.Directory()) {
			return volume.Errorf(volume.ErrConflict, "this node has a volume %s already, which may be an old copy; "+
				"`kubectl berth volumes` shows it", spec.ID)
		}
		if err := errors.Join(p.Mark(ctx), j.beginRecord(spec, plan)); err != nil {
			return err
		}
		j.logDecision("creating a volume", "it is being moved here from node "+r.Peer)
		j.Arrival, j.Provision = &store.Arrival{ID: r.ID, Order: r.Order, From: r.Peer, Pool: p.Name}, store.Uncertain
		v = j.Volume
		return nil
	})
	return v, err
}

// update runs f under the lock of a volume that this handover brings. It fails if there is no such volume.
func (r *Receiver) update(ctx context.Context, id volume.ID, f func(*job) error) error {
	return r.Manager.withVolume(ctx, ByID(id), moveStep(func(j *job) error {
		if j.Arrival == nil || j.Arrival.ID != r.ID {
			return volume.Errorf(errUnknown, "this node has lost its record of the copy of volume %s", id)
		}
		return f(j)
	}))
}

// Commit gives the drafts of the last round their names, durably. Nothing can use them yet, and Drop still undoes this.
func (r *Receiver) Commit(ctx context.Context, finalAt int64) error {
	for _, spec := range r.Volumes {
		if err := r.update(ctx, spec.ID, func(j *job) error { return j.commitArrival(ctx, finalAt) }); err != nil {
			return err
		}
	}
	for _, each := range r.Snapshots {
		if s, err := r.Manager.FindSnapshot(ctx, each.As); err != nil {
			return err
		} else if s.Handover != r.ID {
			return fmt.Errorf("this node has lost its record of the copy of snapshot %s", s.Name)
		}
	}
	return nil
}

func (j *job) commitArrival(ctx context.Context, finalAt int64) error {
	a := j.Arrival
	p, err := pool.Find(j.m.Config, a.Pool)
	if err != nil {
		return err
	}
	isVerifiedDraft := a.Committing || a.DraftStamp == stampOf(pool.Entry{Pool: p, ID: j.Spec.ID}.Draft())
	if a.FinalAt == 0 || a.FinalAt != finalAt || !isVerifiedDraft {
		return fmt.Errorf("the copy of volume %s is no longer the one that was verified", j.Spec.ID)
	}
	a.Committing = true
	return runStep(ctx, j, stepMove, func(_ context.Context, d volume.Mover, v *volume.Volume) error {
		return d.CommitMove(v, a.Pool, a.Shape)
	})
}

// Open makes what Commit has named usable. The handover cannot be undone after that.
func (r *Receiver) Open(ctx context.Context) error {
	for _, spec := range r.Volumes {
		if err := ignoreUnknown(r.update(ctx, spec.ID, func(j *job) error {
			a := j.Arrival
			if !a.Committing {
				return fmt.Errorf("the copy of volume %s has not been given its name", spec.ID)
			}
			j.Arrival, j.Provision, j.Served = nil, store.Done, true
			j.DriverState.Pool, j.DriverState.Content = a.Pool, volume.ContentUsed
			j.recordEvent(store.Event{Reason: "Moved", Message: "it was moved here from node " + a.From})
			return nil
		})); err != nil {
			return err
		}
	}
	for _, each := range r.Snapshots {
		if err := r.Manager.withSnapshot(ctx, each.As, func(s *store.Snapshot) error {
			if s.Handover != r.ID {
				return nil
			}
			s.Handover, s.Provisional = "", false
			return r.Manager.Store.PutSnapshot(s)
		}); err != nil {
			return err
		}
	}
	return nil
}

// Drop erases all that the handover has brought, and that has not been opened.
func (r *Receiver) Drop(ctx context.Context) error {
	for _, spec := range r.Volumes {
		if err := ignoreUnknown(r.dropVolume(ctx, spec.ID)); err != nil {
			return err
		}
	}
	for _, each := range r.Snapshots {
		if err := r.Manager.dropProvisional(ctx, each.As, r.ID); err != nil {
			return err
		}
	}
	return nil
}

func (r *Receiver) dropVolume(ctx context.Context, id volume.ID) error {
	var v *store.Volume
	if err := r.update(ctx, id, func(j *job) error {
		j.logDecision("deleting a copy", "its move from node "+r.Peer+" has been given up")
		j.Arrival.Twin, j.Arrival.FinalAt, j.Arrival.Committing, v = "", 0, false, j.Volume
		return nil
	}); err != nil {
		return err
	}
	d, err := copier[volume.Mover](r.Manager, v.Plan.Driver)
	if err != nil {
		return err
	}
	erase := func(ctx context.Context, t *Transfer) error {
		x := &mover{Transfer: t, id: id, wipe: r.wipeFor(id)}
		return x.erase(ctx, d, r.Manager.unlocked(v), v.Arrival.Pool)
	}
	if err := r.Manager.transfer(ctx, operation.Move, []volume.ID{id}, Pace{}, erase); err != nil {
		return err
	}
	return r.update(ctx, id, (*job).dropRecord)
}
