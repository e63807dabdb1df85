package node

import (
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Wipe empties the directory, device or file at path. It runs without the volume's lock.
type Wipe func(ctx context.Context, op *operation.Operation, path string) error

// DeleteOptions say how and why a volume is deleted.
type DeleteOptions struct {
	// Reason says why the volume is deleted, for the log.
	Reason string
	// Wipe, if set, is run first, as a long operation.
	Wipe Wipe
	// Confirm, if set, is called when the wipe has its turn, which may be hours after it was asked for. If it fails,
	// the volume is left as it is.
	Confirm func() error
	// Force may be ForceData, which also forgets a volume whose storage belongs to another root.
	Force Force
	// OnDataLeft, if set, is called when the volume is forgotten and its data stays, because it is another root's.
	OnDataLeft func()
	// VolumeContext is what the driver's provision returned. It is needed for a cluster's volume of which this
	// node has no record.
	VolumeContext map[string]string
}

// Delete has the driver destroy an unused volume, if the driver made it, and forgets the volume. It succeeds for a
// volume that is referred to by id and is not on record.
func (m *Manager) Delete(ctx context.Context, ref Ref, opts DeleteOptions) error {
	if ref.spec == nil {
		return m.delete(ctx, ref.id, opts)
	}
	if err := m.recordForDeletion(ctx, *ref.spec, opts); err != nil {
		return err
	}
	failure := m.delete(ctx, ref.id, opts)
	if ref.inCluster {
		return errors.Join(failure, m.Forget(ctx, ref.id, IfRemote))
	}
	return failure
}

// recordForDeletion puts a volume on record that another node may have made.
func (m *Manager) recordForDeletion(ctx context.Context, spec volume.Spec, opts DeleteOptions) error {
	if err := m.Forget(ctx, spec.ID, IfRemote); err != nil {
		return err
	}
	return m.withVolume(ctx, BySpec(spec), func(j *job) error {
		if j.Provision != store.NotDone {
			return nil
		}
		j.Provision, j.DriverState.VolumeContext = store.Uncertain, opts.VolumeContext
		if opts.Wipe != nil { // Only a volume that is known to be complete is wiped.
			if _, err := j.locate(ctx); err == nil {
				j.Provision = store.Done
			}
		}
		return nil
	})
}

func (m *Manager) delete(ctx context.Context, id volume.ID, opts DeleteOptions) error {
	if err := m.cancelMoveForDeletion(ctx, id, opts); err != nil {
		return err
	}
	if opts.Wipe != nil {
		return m.wipeAndDelete(ctx, id, opts)
	}
	return m.ifKnown(ctx, id, func(j *job) error {
		j.force = opts.Force
		return j.destroyOnRequest(ctx, opts)
	})
}

// cancelMoveForDeletion removes the second copy that a volume has while it is being moved.
func (m *Manager) cancelMoveForDeletion(ctx context.Context, id volume.ID, opts DeleteOptions) error {
	v, err := store.OrNil(m.Store.Volume(id))
	if v == nil || v.Move == nil || v.DriverState.Protected || v.NeedsStaging() { // The deletion refuses those.
		return err
	}
	if err := m.CancelMove(ctx, id, MoveOptions{Wipe: opts.Wipe, deleting: true}); !errors.Is(err, ErrNoMove) {
		return volume.Untouched(err)
	}
	return nil
}

// checkNotBeingCopied refuses to erase a volume that a live process is filling, or that is being moved.
func (j *job) checkNotBeingCopied() error {
	switch {
	case j.Incoming && !j.m.abandoned(j.Volume):
		return errIncoming
	case j.Move != nil:
		return volume.Errorf(volume.ErrInUse, "it is being moved to pool %s; try again", j.Move.To)
	case j.Arrival != nil:
		return j.errArriving()
	case j.Departure != nil && j.Departure.Seal != store.HandedOver:
		return j.errLeaving()
	}
	return nil
}

// wipeAndDelete holds the volume's lock for a short step before the wipe, and for another one after it. The
// operation is exclusive, so nothing mounts the volume in between.
func (m *Manager) wipeAndDelete(ctx context.Context, id volume.ID, opts DeleteOptions) error {
	if err := m.checkChangeable(id); err != nil {
		return err
	}
	step := func(ctx context.Context, f func(*job) error) error {
		return m.runJob(ctx, id, func(j *job) error {
			if j.force = opts.Force; j.absent {
				return nil
			}
			return f(j)
		})
	}
	return m.Operations.Run(ctx, operation.Wipe, id, func(ctx context.Context, op *operation.Operation) error {
		if opts.Confirm != nil {
			if err := opts.Confirm(); err != nil {
				return err
			}
		}
		var path string
		var wasPartlyErased bool
		err := step(ctx, func(j *job) (err error) {
			wasPartlyErased = j.PartlyErased
			path, err = j.prepareWipe(ctx, op)
			return err
		})
		if err != nil {
			return err
		}
		if path != "" {
			err = opts.Wipe(ctx, op, path)
		}
		if err == nil {
			return step(ctx, func(j *job) error { return j.destroyOnRequest(ctx, opts) })
		}
		if erasedNothing(err) {
			// If this cannot be recorded, the volume is shown as partly erased, which errs on the safe side.
			_ = step(context.WithoutCancel(ctx), func(j *job) error {
				j.PartlyErased, j.keepsProblem = wasPartlyErased, true
				return nil
			})
		}
		return err
	})
}

// prepareWipe takes the volume down and marks it as partly erased. It returns the path to wipe, or "" if no
// storage is left.
func (j *job) prepareWipe(ctx context.Context, op *operation.Operation) (string, error) {
	if err := j.checkUnprotected(ctx); err != nil {
		return "", err
	}
	if err := j.takeDownIfUnused(ctx); err != nil || j.absent {
		return "", err
	}
	if err := j.checkNotBeingCopied(); err != nil {
		return "", err
	}
	if halfMade := j.Plan.Provision && j.Provision != store.Done; halfMade {
		return "", nil
	}
	path, err := j.locate(ctx)
	if alreadyDeleted := j.Plan.Provision && errors.Is(err, volume.ErrNotFound); alreadyDeleted {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if usedSinceLastWipe := !j.PartlyErased && op.LastCheckpoint() > 0; usedSinceLastWipe {
		if err := op.Begin("", 0, 0); err != nil {
			return "", err
		}
	}
	snapshots, err := j.m.Store.SnapshotsOf(j.Spec.ID) // An adopted volume knows only of those that it still has.
	if err != nil {
		return "", err
	}
	if j.HadSnapshots || len(snapshots) > 0 || !j.Spec.Source.IsZero() {
		j.warn("NotAllWiped", "the wipe overwrites only the blocks that this volume alone has now; data that its "+
			"snapshots, clones or source have or had stays on the disk, since deleting a snapshot overwrites nothing")
	}
	j.PartlyErased = j.mayHoldData()
	return path, nil
}

// destroyOnRequest takes an unused volume down and destroys it, for a deletion that the user may still take back.
func (j *job) destroyOnRequest(ctx context.Context, opts DeleteOptions) error {
	if err := j.checkUnprotected(ctx); err != nil { // This comes first, since force may give data up on the way down.
		return err
	}
	if err := j.takeDownIfUnused(ctx); err != nil || j.absent {
		return err
	}
	if err := j.checkNotBeingCopied(); err != nil {
		return err
	}
	before := j.Provision
	err := j.destroy(ctx, opts.Reason)
	if err != nil {
		// Do not retry a failed deletion unasked: the user may change the policy to Retain.
		j.Deleting, j.Provision = false, before
	} else if j.leftData && opts.OnDataLeft != nil {
		opts.OnDataLeft()
	}
	return err
}

// destroy deletes a volume that is down. Unless that fails before it has begun, the volume is on record as partly
// erased from then on, also after a crash.
func (j *job) destroy(ctx context.Context, reason string) error {
	hasStorage := j.Provision != store.NotDone || j.Spec.MustExist && j.Plan.Provision
	if !hasStorage {
		return j.dropRecord()
	}
	j.logDecision("deleting a volume", reason)
	wasPartlyErased := j.PartlyErased
	j.Deleting, j.Provision, j.PartlyErased = true, store.Uncertain, j.mayHoldData()
	err := runStep(ctx, j, stepDelete, func(ctx context.Context, d volume.Provisioner, v *volume.Volume) error {
		return d.Delete(ctx, v)
	})
	if erasedNothing(err) {
		j.PartlyErased = wasPartlyErased
	}
	mayLeaveData := j.Spec.Pod != nil || j.force == ForceData
	if errors.Is(err, volume.ErrForeign) && mayLeaveData {
		j.logDecision("forgetting a volume without deleting its data", err.Error())
		j.inform("Forgotten", "its data stays: "+err.Error())
		j.leftData = true
	} else if err != nil {
		return err
	}
	if wasPartlyErased || j.Incoming || j.HadSnapshots { // An interrupted wipe or copy may have left its record.
		if err := j.m.Operations.Discard(j.Spec.ID); err != nil {
			return err
		}
	}
	return j.dropRecord()
}

// mayHoldData is false only for a volume that was made here and never handed to a workload.
func (j *job) mayHoldData() bool { return j.Served || j.Spec.MustExist || !j.Plan.Provision }

// erasedNothing reports whether a wipe or a deletion is known to have failed before it touched any data.
func erasedNothing(err error) bool {
	return errors.Is(err, volume.ErrUntouched) || errors.Is(err, volume.ErrRefused)
}
