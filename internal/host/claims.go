package host

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file leads from claims to their PVs and volumes, and back.

// ClaimVolume returns the id of a claim's volume and, if the claim is bound, its PV. For a claim that is not bound it
// returns the id that a new volume would have.
func ClaimVolume(tx store.Tx, claim *corev1.PersistentVolumeClaim) (volume.ID, *corev1.PersistentVolume, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return policy.NewVolumeID(claim), nil, nil
	}
	pv, err := store.OrNil(store.PVs.Get(tx, "", claim.Spec.VolumeName))
	if pv == nil {
		return policy.NewVolumeID(claim), nil, err
	}
	source, err := objects.FromPV(pv)
	return source.ID, pv, err
}

// RecordOf returns the record of a claim's volume, or nil.
func RecordOf(tx store.Tx, claim *corev1.PersistentVolumeClaim) (*store.Volume, error) {
	id, _, err := ClaimVolume(tx, claim)
	if err != nil {
		return nil, err
	}
	return store.OrNil(tx.Volume(id))
}

// AskedForBefore reports whether a claim asked for a size before it was grown. The record may be nil.
func AskedForBefore(size int64, claim *corev1.PersistentVolumeClaim, record *store.Volume) bool {
	madeWithIt := record != nil && record.Spec.Dynamic && record.Spec.Size == size
	return madeWithIt || claim.Annotations[objects.GrownFromKey] == strconv.FormatInt(size, 10)
}

// SetDefaultClass gives the default class to a claim that names neither a class nor a PV.
func SetDefaultClass(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.StorageClassName != nil || claim.Spec.VolumeName != "" {
		return nil
	}
	name, err := DefaultClass(tx)
	claim.Spec.StorageClassName = &name
	return err
}

// PVOf returns the PV that stands for a volume, or nil.
func PVOf(tx store.Tx, id volume.ID) (*corev1.PersistentVolume, error) {
	pvs, err := tx.PVsWithHandle(string(id))
	if err == nil && len(pvs) == 0 && id.MayBeDigest() {
		pvs, err = store.PVs.List(tx) // A digest does not say which handle it was made from.
	}
	return firstWithID(pvs, id), err
}

// PVWithSameVolume returns the stored PV that stands for the same volume as pv, or nil. That may be an earlier version
// of pv itself.
func PVWithSameVolume(tx store.Tx, pv *corev1.PersistentVolume, id volume.ID) (*corev1.PersistentVolume, error) {
	handle := pv.Name
	if pv.Spec.CSI != nil {
		handle = pv.Spec.CSI.VolumeHandle
	}
	if handle == string(id) {
		return PVOf(tx, id)
	}
	sameHandle, err := tx.PVsWithHandle(handle)
	if err != nil {
		return nil, err
	}
	digestAsHandle, err := tx.PVsWithHandle(string(id))
	return firstWithID(append(sameHandle, digestAsHandle...), id), err
}

func firstWithID(pvs []*corev1.PersistentVolume, id volume.ID) *corev1.PersistentVolume {
	for _, pv := range pvs {
		if source, _ := objects.FromPV(pv); source.ID == id {
			return pv
		}
	}
	return nil
}

// UsersOf returns the pods that name a claim. A pod whose ephemeral volume merely has the name of a claim that was made
// for no pod can never use it, and does not count.
func UsersOf(tx store.Tx, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	pods, err := tx.PodsUsing(claim.Namespace, claim.Name)
	if metav1.GetControllerOf(claim) != nil {
		return pods, err
	}
	namesClaim := func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
	}
	cannotUse := func(pod *corev1.Pod) bool { return !slices.ContainsFunc(pod.Spec.Volumes, namesClaim) }
	return slices.DeleteFunc(pods, cannotUse), err
}
