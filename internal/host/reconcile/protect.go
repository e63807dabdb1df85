package reconcile

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
)

// SetProtected protects a claim and its volume, or lifts that.
func SetProtected(ctx context.Context, h *host.Host, known *corev1.PersistentVolumeClaim, protected bool) error {
	held, err := h.Store.Lock(ctx, store.ClaimLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	var claim *corev1.PersistentVolumeClaim
	err = host.Edit(h, store.Claims, known, func(_ store.Tx, now *corev1.PersistentVolumeClaim) error {
		delete(now.Annotations, objects.ProtectedKey)
		if protected && now.DeletionTimestamp != nil {
			return errors.New("its deletion has begun already")
		} else if protected {
			metav1.SetMetaDataAnnotation(&now.ObjectMeta, objects.ProtectedKey, "true")
		}
		claim = now
		return nil
	})
	if err != nil || claim == nil {
		return cmp.Or(err, errors.New("it has been deleted meanwhile"))
	}
	return setVolumeProtected(ctx, h, claim, protected)
}

// protectIfAsked passes a claim's wish for protection on to the volume that it has by now.
func protectIfAsked(ctx context.Context, h *host.Host, known *corev1.PersistentVolumeClaim) error {
	if !host.AsksForProtection(known) {
		return nil
	}
	claim, err := host.Reread(h.Store.Tx, store.Claims, known)
	if claim == nil {
		return err
	}
	return setVolumeProtected(ctx, h, claim, true)
}

// LacksProtection reports whether a bound claim asks for protection that its volume may not have yet.
func LacksProtection(h *host.Host, claim *corev1.PersistentVolumeClaim) bool {
	if !host.AsksForProtection(claim) || claim.Status.Phase != corev1.ClaimBound {
		return false
	}
	record, _ := host.RecordOf(h.Store.Tx, claim) // The attempt reports a record that cannot be read.
	return record == nil || !record.DriverState.Protected || record.CurrentStep != ""
}

func setVolumeProtected(ctx context.Context, h *host.Host, claim *corev1.PersistentVolumeClaim, protected bool) error {
	_, pv, err := host.ClaimVolume(h.Store.Tx, claim)
	if pv == nil || err != nil {
		return err
	}
	source, _ := objects.FromPV(pv) // ClaimVolume has translated it already.
	return h.Node.SetProtected(ctx, node.BySpec(source.Spec), protected)
}
