package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// PV deletes or wipes the volume of a released PV whose policy is Delete, and then deletes the PV. A PV whose volume
// Berth refuses to erase becomes Failed, and keeps its data.
func PV(ctx context.Context, h *host.Host, known *corev1.PersistentVolume) (err error) {
	defer func() { err = host.About(store.PVs.Subject(known), err) }()
	held, err := h.Store.Lock(ctx, store.PVLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	pv, err := host.Reread(h.Store.Tx, store.PVs, known)
	if pv == nil || !policy.OneMachine.MustReclaim(pv) {
		return err
	}
	return reclaim(ctx, h, pv)
}

// EraseRetained erases the data of a released PV whose policy is Retain. It changes the policy, so that the volume is
// wiped as its class asks, and so that `berth sync` finishes the work if it is interrupted.
func EraseRetained(ctx context.Context, h *host.Host, pv *corev1.PersistentVolume) error {
	err := host.Edit(h, store.PVs, pv, func(_ store.Tx, now *corev1.PersistentVolume) error {
		if now.Status.Phase != corev1.VolumeReleased {
			return volume.Errorf(volume.ErrInUse, "%s is %s by now", store.PVs.Subject(now), now.Status.Phase)
		}
		now.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		return nil
	})
	if err != nil {
		return err
	}
	return PV(ctx, h, pv)
}

// reclaim erases a PV that asks for it. The user may apply the PV anew meanwhile, and then it is judged again.
func reclaim(ctx context.Context, h *host.Host, pv *corev1.PersistentVolume) error {
	failure := erase(ctx, h, pv)
	if failure == nil {
		if policy.OneMachine.Discovered(pv) {
			return Discover(ctx, h)
		}
		return nil
	}
	switch now, err := host.Reread(h.Store.Tx, store.PVs, pv); {
	case now == nil || policy.SameErasure(pv, now):
		return host.Join(recordFailedErasure(h, pv, failure), err)
	case policy.OneMachine.MustReclaim(now):
		return reclaim(ctx, h, now)
	}
	h.Report.Note(store.PVs.Subject(pv) + " no longer asks for its data to be erased, so that was stopped; " +
		"`berth describe pv " + pv.Name + "` says whether any of it may be gone")
	return nil
}

// confirmErasure fails unless a PV still asks for the erasure that was decided on.
func confirmErasure(h *host.Host, pv *corev1.PersistentVolume) error {
	now, err := host.Reread(h.Store.Tx, store.PVs, pv)
	if err == nil && (now == nil || !policy.SameErasure(pv, now)) {
		return errors.New("it was changed while its wipe waited for its turn")
	}
	return err
}

// deletionOptions returns the options with which a PV's volume is erased. Wipe may be nil.
func deletionOptions(h *host.Host, pv *corev1.PersistentVolume, wipe node.Wipe) node.DeleteOptions {
	confirm := func() error { return confirmErasure(h, pv) }
	return node.DeleteOptions{Reason: policy.ReclaimReason, Wipe: wipe, Confirm: confirm}
}

// recordFailedErasure puts a failure into a PV's status, and returns it.
func recordFailedErasure(h *host.Host, pv *corev1.PersistentVolume, failure error) error {
	phase := corev1.VolumeReleased
	if refusedForGood := errors.Is(failure, volume.ErrRefused) && !errors.Is(failure, volume.ErrInUse); refusedForGood {
		phase = corev1.VolumeFailed
		failure = fmt.Errorf("%w; the data stays, and `berth delete pv %s` forgets the PV; "+
			"applying the PV tries again", failure, pv.Name)
	}
	return host.Join(failure, host.Edit(h, store.PVs, pv, func(tx store.Tx, now *corev1.PersistentVolume) error {
		now.Status = corev1.PersistentVolumeStatus{Phase: phase, Reason: host.ReasonFailed, Message: failure.Error()}
		return tx.AddEvent(store.Event{
			Subject: store.PVs.Subject(now), Warning: true,
			Reason: objects.ReasonFailedDelete, Message: failure.Error(),
		})
	}))
}

// erase erases a PV's data, and deletes the PV.
func erase(ctx context.Context, h *host.Host, pv *corev1.PersistentVolume) error {
	source, err := objects.FromPV(pv)
	if err != nil {
		return err
	}
	record, err := store.OrNil(h.Store.Volume(source.ID))
	if err != nil {
		return err
	}
	if onlyPVIsLeft := record == nil && pv.Annotations[objects.DeletingKey] == string(pv.UID); onlyPVIsLeft {
		return deleteErasedPV(h, pv)
	}
	if record == nil || !record.Deleting {
		// A PV's spec is not dynamic, so this creates nothing. It only puts the PV's present source on record.
		if record, err = h.Node.Provision(ctx, node.BySpec(source.Spec)); err != nil {
			return err
		}
	}
	class, err := host.ClassNamed(h.Store.Tx, pv.Spec.StorageClassName)
	if err != nil {
		return err
	}
	wipeWith := func(method volume.WipeMethod) node.Wipe {
		request := disks.Wipe{PV: pv.Name, Method: method, Requester: string(pv.UID), Reason: policy.ReclaimReason}
		return wiper(h, request)
	}
	report := MeasureErasure(h, lastName(pv), record)
	switch erasure, refusal := policy.OneMachine.Erasure(pv, policy.OriginByPlan(pv, record.Plan), nil); erasure {
	case policy.DeleteVolume:
		var wipe node.Wipe
		if method := policy.OneMachine.WipeBeforeDeletion(pv, class, record.Plan.OnNode); method != "" {
			wipe = wipeWith(method)
		}
		err = deleteVolume(ctx, h, pv, record, wipe)
	case policy.WipeDisk:
		err = wipeDiskOfPV(ctx, h, pv, source.ID, wipeWith(policy.WipeMethod(pv, class)))
	default:
		return refusal
	}
	if err == nil {
		report()
	}
	return err
}

// deleteVolume deletes a volume that Berth made, and then its PV. Wipe is nil if the data need not be overwritten.
func deleteVolume(
	ctx context.Context,
	h *host.Host,
	pv *corev1.PersistentVolume,
	v *store.Volume,
	wipe node.Wipe,
) error {
	// Only the record of a network volume says that Berth made it, and that record goes before the PV does.
	if !v.Plan.OnNode {
		if err := host.Edit(h, store.PVs, pv, func(_ store.Tx, now *corev1.PersistentVolume) error {
			metav1.SetMetaDataAnnotation(&now.ObjectMeta, objects.DeletingKey, string(now.UID))
			return nil
		}); err != nil {
			return err
		}
	}
	if err := h.Node.Delete(ctx, node.ByID(v.Spec.ID), deletionOptions(h, pv, wipe)); err != nil {
		return err
	}
	return deleteErasedPV(h, pv)
}

// wipeDiskOfPV wipes a local disk, and deletes its PV.
func wipeDiskOfPV(ctx context.Context, h *host.Host, pv *corev1.PersistentVolume, id volume.ID, wipe node.Wipe) error {
	wipeAndDeletePV := func(ctx context.Context, op *operation.Operation, path string) error {
		if err := checkReadyToWipe(h, path, pv.Name); err != nil {
			return volume.Untouched(err)
		}
		if err := wipe(ctx, op, path); err != nil {
			return err
		}
		// The PV goes before the record of its drive does, or a second try could wipe another drive at that path.
		return deleteErasedPV(h, pv)
	}
	return h.Node.Delete(ctx, node.ByID(id), deletionOptions(h, pv, wipeAndDeletePV))
}

func deleteErasedPV(h *host.Host, pv *corev1.PersistentVolume) error {
	slog.Info("deleting a PV", "pv", pv.Name, "reason", policy.ReclaimedReason)
	return store.PVs.Delete(h.Store.Tx, pv)
}
