package host

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// resize grows a bound claim's volume to its request. The PV and the claim show
// the new size only once it has been measured.
func (h *Host) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	want := requestOf(claim)
	if !resizing(claim) {
		return nil
	}
	pv, err := store.PVs.Get(h.store.Tx, "", claim.Spec.VolumeName)
	if err != nil {
		return err
	}
	source, err := objects.FromPV(pv)
	if err != nil {
		return err
	}
	source.Size = claim.Status.Capacity.Storage().Value() // the PV's may have been raised by hand
	secrets, err := h.secrets(source.Secret, claim.Namespace)
	if err != nil && !errors.Is(err, errWaiting) { // without them it grows at its next mount
		return err
	}
	record, err := h.Node.Grow(ctx, node.BySpec(source.Spec), node.GrowOptions{Size: want, Secrets: secrets})
	switch {
	case errors.Is(err, volume.ErrRefused):
		refusal := fmt.Errorf("cannot grow to %s, and nothing was changed: %w", volume.FormatSize(want), err)
		return join(refusal, h.editClaim(claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
			if requestOf(now) == want {
				now.Spec.Resources.Requests = now.Status.AllocatedResources
			}
			if askedBefore(requestOf(now), now, nil) { // so it has never grown
				delete(now.Annotations, objects.GrownFromKey)
			}
			return tx.AddEvent(
				store.Event{
					Subject: store.Claims.Subject(now),
					Warning: true,
					Reason:  "VolumeResizeFailed",
					Message: refusal.Error(),
				},
			)
		}))
	case err != nil:
		return join(err, h.setCondition(claim, corev1.PersistentVolumeClaimResizing, err))
	case record.Growth != nil:
		const pending = corev1.PersistentVolumeClaimFileSystemResizePending
		if err := h.allocate(claim, want); err != nil {
			return err
		}
		if err := h.setCondition(claim, pending, errors.New(record.Growth.Waiting)); err != nil {
			return err
		} else if record.Growth.Failed {
			return fmt.Errorf("%s: %s", pending, record.Growth.Waiting)
		}
		return waitingf("%s: %s", pending, record.Growth.Waiting)
	}
	return h.editClaim(claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		pv, err := store.PVs.Get(tx, "", now.Spec.VolumeName)
		if err != nil {
			return err
		}
		size := max(record.Facts.Capacity, now.Status.Capacity.Storage().Value())
		pv.Spec.Capacity = storage(max(size, pv.Spec.Capacity.Storage().Value()))
		now.Status.Capacity, now.Status.AllocatedResources, now.Status.Conditions = storage(size), storage(want), nil
		if err := store.PVs.Put(tx, pv); err != nil {
			return err
		}
		return tx.AddEvent(store.Event{
			Subject: store.Claims.Subject(now), Reason: "Resized", Message: "its size is " + volume.FormatSize(size),
		})
	})
}

// refusedElsewhere fails if another process got to a growth first, and lowered or refused it.
func (h *Host) refusedElsewhere(asked *corev1.PersistentVolumeClaim) error {
	now, err := orNil(store.Claims.Get(h.store.Tx, asked.Namespace, asked.Name))
	if now != nil && requestOf(now) < requestOf(asked) {
		return fmt.Errorf(
			"%s did not grow to %s: another command asked for less meanwhile, or was refused the same; try again",
			store.Claims.Subject(now),
			volume.FormatSize(requestOf(asked)),
		)
	}
	return err
}

func resizing(claim *corev1.PersistentVolumeClaim) bool {
	return requestOf(claim) > claim.Status.Capacity.Storage().Value() || len(claim.Status.Conditions) > 0
}

// allocate records the request that a later refusal falls back to.
func (h *Host) allocate(claim *corev1.PersistentVolumeClaim, size int64) error {
	if claim.Status.AllocatedResources.Storage().Value() == size {
		return nil
	}
	return h.editClaim(claim, func(_ store.Tx, now *corev1.PersistentVolumeClaim) error {
		now.Status.AllocatedResources = storage(size)
		return nil
	})
}
