package reconcile

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// grow grows a bound claim's volume to its request. The PV and the claim show the new size only once it is measured.
func grow(ctx context.Context, h *host.Host, claim *corev1.PersistentVolumeClaim) error {
	if !policy.OneMachine.NeedsGrowth(claim) {
		return nil
	}
	pv, err := store.PVs.Get(h.Store.Tx, "", claim.Spec.VolumeName)
	if err != nil {
		return err
	}
	source, err := objects.FromPV(pv)
	if err != nil {
		return err
	}
	growth := policy.GrowthOf(claim)
	source.Size = growth.From
	secrets, err := readSecret(h, source.Secret, claim.Namespace)
	if err != nil && !errors.Is(err, host.ErrWaiting) { // Without its Secret, the volume grows at its next mount.
		return err
	}
	record, err := h.Node.Grow(ctx, node.BySpec(source.Spec), node.GrowOptions{Size: growth.To, Secrets: secrets})
	switch policy.JudgeGrowth(record, err) {
	case policy.Grown:
		return showNewSize(h, claim, record.DriverState.Capacity)
	case policy.GrowthPending, policy.GrowthDeferred:
		return showPendingGrowth(h, claim, record.Growth)
	case policy.GrowthRefused:
		return withdrawRequest(h, claim, err)
	default:
		return host.Join(err, setCondition(h, claim, corev1.PersistentVolumeClaimResizing, err))
	}
}

func showNewSize(h *host.Host, claim *corev1.PersistentVolumeClaim, measured int64) error {
	return host.Edit(h, store.Claims, claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		pv, err := store.PVs.Get(tx, "", now.Spec.VolumeName)
		if err != nil {
			return err
		}
		size := max(measured, now.Status.Capacity.Storage().Value())
		policy.RaiseCapacity(pv, size)
		objects.SetAutoGrowBlocked(pv, "") // It may no longer be nearly full.
		now.Status.Capacity, now.Status.Conditions = objects.Storage(size), nil
		now.Status.AllocatedResources = objects.Storage(objects.Request(claim))
		if err := store.PVs.Put(tx, pv); err != nil {
			return err
		}
		return tx.AddEvent(store.Event{
			Subject: store.Claims.Subject(now), Reason: "Resized", Message: "its size is " + volume.FormatSize(size),
		})
	})
}

// showPendingGrowth records why the filesystem has not grown yet. It also records the request as allocated, since a
// later refusal falls back to that.
func showPendingGrowth(h *host.Host, claim *corev1.PersistentVolumeClaim, growth *store.Growth) error {
	const pending = corev1.PersistentVolumeClaimFileSystemResizePending
	if size := objects.Request(claim); claim.Status.AllocatedResources.Storage().Value() != size {
		if err := host.Edit(h, store.Claims, claim, func(_ store.Tx, now *corev1.PersistentVolumeClaim) error {
			now.Status.AllocatedResources = objects.Storage(size)
			return nil
		}); err != nil {
			return err
		}
	}
	if err := setCondition(h, claim, pending, errors.New(growth.Waiting)); err != nil {
		return err
	}
	if growth.Failed {
		return fmt.Errorf("%s: %s", pending, growth.Waiting)
	}
	return host.Waitingf("%s: %s", pending, growth.Waiting)
}

// withdrawRequest puts a refused request back to the last one that was accepted, and returns the refusal.
func withdrawRequest(h *host.Host, claim *corev1.PersistentVolumeClaim, cause error) error {
	refused := objects.Request(claim)
	refusal := fmt.Errorf("cannot grow to %s, and nothing was changed: %w", volume.FormatSize(refused), cause)
	err := host.Edit(h, store.Claims, claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		if objects.Request(now) == refused {
			now.Spec.Resources.Requests = now.Status.AllocatedResources
		}
		if neverGrew := host.AskedForBefore(objects.Request(now), now, nil); neverGrew {
			delete(now.Annotations, objects.GrownFromKey)
		}
		return tx.AddEvent(store.Event{
			Subject: store.Claims.Subject(now), Warning: true,
			Reason: objects.ReasonResizeFailed, Message: refusal.Error(),
		})
	})
	return host.Join(refusal, err)
}
