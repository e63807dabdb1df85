package host

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// noPods stands in for the owner of a set that has nothing to own.
const noPods volume.Owner = ""

// A Named volume is a claim that was asked for without a manifest.
type Named struct {
	Namespace, Name string
	Size            int64
	Class           *string // nil for the default
	Block           bool
	// Parameters add to those of the class.
	Parameters map[string]string
}

func (n Named) claim() *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(n.Namespace, metav1.NamespaceDefault), Name: n.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: storage(n.Size)},
		},
	}
	claim.Spec.StorageClassName = n.Class
	if n.Block {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if len(n.Parameters) > 0 {
		data, _ := json.Marshal(n.Parameters) // strings always encode
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, objects.ClaimParametersKey, string(data))
	}
	return claim
}

// CreateVolume makes a named volume, or leaves nothing behind. It is content with
// one that exists as asked for.
func (h *Host) CreateVolume(ctx context.Context, n Named) error {
	return h.create(ctx, n.claim(), nil)
}

// create makes a claim, and with it the PV that it names, if one is given.
func (h *Host) create(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	set := manifest.NewSet()
	if err := set.Put(claim); err != nil {
		return err
	}
	if pv != nil {
		if err := set.Put(pv); err != nil {
			return err
		}
	}
	if err := h.vet(ctx, set); err != nil {
		return err
	}
	subject := store.Claims.Subject(claim)
	held, err := h.store.Lock(ctx, store.RunLock, subject) // two creations of one name go in turn
	if err != nil {
		return err
	}
	defer held.Release()
	if old, err := orNil(store.Claims.Get(h.store.Tx, claim.Namespace, claim.Name)); err != nil {
		return err
	} else if old != nil && old.Status.Phase == corev1.ClaimBound && old.DeletionTimestamp == nil {
		record, err := recordOf(h.store.Tx, old)
		if err != nil {
			return err
		}
		grown := requestOf(old) > requestOf(claim) && askedBefore(requestOf(claim), old, record)
		if requestOf(old) != requestOf(claim) && !grown ||
			old.Annotations[objects.ClaimParametersKey] != claim.Annotations[objects.ClaimParametersKey] ||
			*old.Spec.VolumeMode != *claim.Spec.VolumeMode ||
			!same(cmp.Or(claim.Spec.StorageClassName, old.Spec.StorageClassName), old.Spec.StorageClassName) {
			return volume.Errorf(
				volume.ErrConflict,
				"%s exists already, with the size %s or other settings; `berth volume grow` enlarges it",
				subject,
				volume.FormatSize(requestOf(old)),
			)
		}
		if grown {
			h.to.Note(fmt.Sprintf("%s has been grown to %s, and keeps that size",
				subject, volume.FormatSize(requestOf(old))))
		}
		h.to.Changed(subject, "unchanged")
		return nil
	}
	return h.change(ctx, func() error {
		if err := h.makeWay(ctx, set); err != nil {
			return err
		}
		if err := h.record(set, noPods); err != nil {
			return err
		}
		if len(h.cfg.Discovery) > 0 {
			h.noteStoreFailure(h.discover(ctx)) // The claim says so if it finds no disk.
		}
		err := h.settleClaim(ctx, claim)
		if class, unread := classNamed(h.store.Tx, *claim.Spec.StorageClassName); unread != nil && err != nil {
			err = join(err, unread)
		} else if class != nil && *class.VolumeBindingMode != storagev1.VolumeBindingImmediate {
			err = h.noteWaiting(err)
		}
		if err != nil {
			return join(err, h.undoCreate(context.WithoutCancel(ctx), claim, pv))
		}
		h.to.Changed(subject, "created")
		return nil
	})
}

func (h *Host) undoCreate(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	err := h.editClaim(claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		if now.Status.Phase == corev1.ClaimBound {
			return nil
		}
		now.DeletionTimestamp = new(metav1.Now())
		if pv != nil {
			return store.PVs.Delete(tx, pv)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return h.settleClaim(ctx, claim)
}

// GrowVolume raises a claim's request.
func (h *Host) GrowVolume(ctx context.Context, namespace, name string, size int64) error {
	name = h.claimCalled(name)
	claim, err := store.Claims.Get(h.store.Tx, namespace, name)
	if err != nil {
		return err
	}
	if claim.Annotations[objects.GrownFromKey] == "" && size > requestOf(claim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, objects.GrownFromKey, strconv.FormatInt(requestOf(claim), 10))
	}
	uid := claim.UID
	claim.Spec.Resources.Requests = storage(size)
	set := manifest.NewSet()
	if err := set.Put(claim); err != nil {
		return err
	}
	// Applying would create a claim that another command has deleted meanwhile.
	stillThere := func(tx store.Tx) error {
		now, err := store.Claims.Get(tx, namespace, name)
		if err == nil && now.UID != uid {
			err = volume.Errorf(volume.ErrConflict, "%s was deleted and made anew meanwhile; try again",
				store.Claims.Subject(now))
		}
		return err
	}
	if err := h.apply(ctx, set, noPods, stillThere); err != nil {
		return err
	}
	if claim, err = store.Claims.Get(h.store.Tx, namespace, name); err == nil {
		h.to.Changed(store.Claims.Subject(claim), fmt.Sprintf("has %s", claim.Status.Capacity.Storage()))
	}
	return err
}
