package node

import (
	"context"
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the steps that the sender of a handover takes: it holds its volumes, seals them, and in the end either
// keeps them or erases them. Each step can be repeated.

// A Sender is the node that has the volumes or the snapshots of a handover.
type Sender struct {
	Manager *Manager
	Handover
	// Progress, if set, is told of the bytes that each request has dealt with, and has in all.
	Progress func(activity Activity, done, total int64)
}

// Hold claims all that the handover is to send, which keeps other handovers and deletions from it. An epoch other than
// 0 also closes the volumes to new uses, and Hold then returns the pods that still have them.
func (s *Sender) Hold(ctx context.Context, sealAt int64) (users []volume.Pod, err error) {
	for _, each := range s.Snapshots {
		if err := s.holdSnapshot(ctx, each); err != nil {
			return nil, err
		}
	}
	var refs []Ref
	for _, spec := range s.Volumes {
		refs = append(refs, InCluster(spec))
	}
	err = s.Manager.withVolumes(ctx, refs, func(jobs []*job) error {
		for _, j := range jobs {
			if err := moveStep(func(j *job) error { return j.checkMayLeave(ctx, s.ID) })(j); err != nil {
				return err
			}
		}
		for _, j := range jobs {
			if err := moveStep(func(j *job) error { return j.depart(ctx, s.Handover, sealAt) })(j); err != nil {
				return err
			}
			for _, u := range j.Uses {
				if sealAt != 0 && u.Hold == "" && !slices.Contains(users, u.Pod) {
					users = append(users, u.Pod)
				}
			}
		}
		return nil
	})
	return users, err
}

func (j *job) checkMayLeave(ctx context.Context, id store.HandoverID) error {
	switch {
	case j.Departure != nil && j.Departure.ID != id:
		return j.errLeaving()
	case j.Move != nil:
		return volume.Errorf(volume.ErrInUse, "volume %s is being moved to pool %s", j.Spec.ID, j.Move.To)
	case j.DriverState.Protected:
		return volume.Errorf(volume.ErrRefused, "volume %s is protected, so its old copy could not be erased; "+
			"`berth volume unprotect` on its node lifts that", j.Spec.ID)
	}
	if _, err := copier[volume.Mover](j.m, j.Plan.Driver); err != nil {
		return err
	}
	return j.checkHasContents(ctx)
}

func (j *job) depart(ctx context.Context, h Handover, sealAt int64) error {
	if j.Departure == nil {
		j.logDecision("moving a volume", "the controller has assigned its move to node "+h.Peer)
		j.Departure = &store.Departure{ID: h.ID, To: h.Peer}
	}
	if sealAt == 0 {
		return j.unseal(ctx)
	}
	if j.Departure.Epoch = sealAt; j.Departure.Seal == store.Unsealed {
		j.Departure.Seal = store.Closing
	}
	return j.sealIfUnused(ctx)
}

func (j *job) markSealed(ctx context.Context, sealed bool) error {
	return runStep(ctx, j, stepMove, func(_ context.Context, d volume.Mover, v *volume.Volume) error {
		return d.Seal(v, sealed)
	})
}

func (j *job) unseal(ctx context.Context) error {
	j.Departure.Seal, j.Departure.Epoch = store.Unsealed, 0
	return j.markSealed(ctx, false)
}

// sealIfUnused puts a volume that is closing under its final seal, once no pod has it.
func (j *job) sealIfUnused(ctx context.Context) error {
	hasPod := slices.ContainsFunc(j.Uses, func(u *store.Use) bool { return u.Hold == "" && !u.Released })
	// After a reboot, kubelet may not remember the pods that it had.
	if j.Departure.Seal != store.Closing || hasPod && j.m.Inspect.Mounted(j.Volume) {
		return nil
	}
	// Kubelet keeps a volume staged for a pod that waits for it, so its hold is released too.
	for _, u := range j.Uses {
		u.Released = u.Released || u.Owner == volume.OwnerCSI
	}
	if err := j.proveUnused(ctx); err != nil {
		return err
	}
	if err := j.markSealed(ctx, true); err != nil {
		return err
	}
	j.Departure.Seal = store.Final
	return nil
}

func (s *Sender) holdSnapshot(ctx context.Context, each HandedSnapshot) error {
	m := s.Manager
	if each.Of != "" {
		source, err := m.sourceVolume(each.Of)
		if err == nil {
			member := SnapshotMember{ID: each.ID, Volume: source, Subject: "the snapshot of its source"}
			_, err = m.Snapshot(ctx, SnapshotRequest{
				Members: []SnapshotMember{member}, Name: "for-a-clone", PooledOnly: true, provisionalFor: s.ID,
			})
		}
		return err
	}
	found, err := m.FindSnapshot(ctx, each.ID)
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return errSourceMissing("snapshot " + string(each.ID))
	case err != nil:
		return err
	case s.KeepsSource, found.Handover == s.ID: // Its lock is not waited for, since that is held while it is sent.
		return nil
	}
	return m.usingSnapshot(ctx, each.ID, func(found *store.Snapshot) error {
		if found.Handover != "" {
			return volume.Errorf(volume.ErrInUse, "snapshot %s is part of another move", found.Name)
		}
		found.Handover = s.ID
		return m.Store.PutSnapshot(found)
	})
}

// Keep undoes Hold, so that the volumes can be used here as before.
func (s *Sender) Keep(ctx context.Context) error {
	for _, spec := range s.Volumes {
		if err := s.Manager.ifKnown(ctx, spec.ID, moveStep(func(j *job) error {
			if j.Departure == nil || j.Departure.ID != s.ID {
				return nil
			}
			if err := j.unseal(ctx); err != nil {
				return err
			}
			if err := s.dropTwins(ctx, spec.ID, ""); err != nil {
				return err
			}
			j.Departure = nil
			return nil
		})); err != nil {
			return err
		}
	}
	for _, each := range s.Snapshots {
		if err := s.Manager.dropProvisional(ctx, each.ID, s.ID); err != nil {
			return err
		}
	}
	return nil
}

// Erase deletes what has been handed over. It deletes only what its own record shows this very handover to have sealed,
// since the volume may have come back to this node in another.
func (s *Sender) Erase(ctx context.Context) error {
	m, reason := s.Manager, "it has been moved to node "+s.Peer
	for _, spec := range s.Volumes {
		var handedOver bool
		if err := m.ifKnown(ctx, spec.ID, moveStep(func(j *job) error {
			d := j.Departure
			handedOver = d != nil && d.ID == s.ID && (d.Seal == store.Final || d.Seal == store.HandedOver)
			if !handedOver {
				return nil
			}
			d.Seal = store.HandedOver
			return s.dropTwins(ctx, spec.ID, "") // They go first, since they share blocks that may have to be wiped.
		})); err != nil {
			return err
		} else if !handedOver {
			continue
		}
		if err := m.Delete(ctx, ByID(spec.ID), DeleteOptions{Reason: reason, Wipe: s.wipeFor(spec.ID)}); err != nil {
			return err
		}
	}
	for _, each := range s.Snapshots {
		if err := m.withSnapshot(ctx, each.ID, func(found *store.Snapshot) error {
			if found.Handover != s.ID {
				return nil
			}
			return m.destroySnapshot(ctx, found, reason)
		}); err != nil {
			return err
		}
	}
	return nil
}

// dropTwins deletes all but one of the snapshots that were taken for a volume's rounds.
func (s *Sender) dropTwins(ctx context.Context, id volume.ID, except volume.SnapshotID) error {
	snapshots, err := s.Manager.Store.SnapshotsOf(id)
	for _, each := range snapshots {
		if s.isTwinOf(each, id) && each.ID != except {
			if err := s.Manager.DeleteSnapshot(ctx, each.ID, "it was temporary"); err != nil {
				return err
			}
		}
	}
	return err
}

func (s *Sender) isTwinOf(snapshot *store.Snapshot, id volume.ID) bool {
	return snapshot.TemporaryFor == id && snapshot.Handover == s.ID
}
