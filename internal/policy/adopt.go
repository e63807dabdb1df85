package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A volume in a pool outlives the objects that stood for it, if a database or a whole cluster is lost. Adoption gives
// such an orphan a PV again. Until then, its claim must not be given an empty volume in its place.

// An Orphan is a volume in a pool that no PV stands for.
type Orphan struct {
	ID volume.ID
	// Claim is the "namespace/name" for which the volume was made.
	Claim string
	// Node is empty on one machine.
	Node string
}

// CheckOrphans refuses a new volume while an orphan may hold its claim's data.
//
// On a cluster, an orphan with the new volume's own id is the result of the very task that is being checked, whose PV
// comes later. On one machine the database knows a volume before it is made, so every orphan counts.
func (s Site) CheckOrphans(wanted volume.Spec, orphans []Orphan) error {
	for _, orphan := range orphans {
		switch {
		case orphan.Claim != wanted.Claim:
		case s == OneMachine:
			return errors.New("its pool holds a volume that was made for this claim, " +
				"and that the database does not know; `berth sync --adopt` gives it back")
		case orphan.ID != wanted.ID:
			return volume.Errorf(volume.ErrRefused, "node %s has volume %s, which was made for this claim and has no "+
				"PersistentVolume; `kubectl berth adopt %[2]s` gives it back, "+
				"and `kubectl berth delete %[2]s` would erase it", orphan.Node, orphan.ID)
		}
	}
	return nil
}

// CheckAdoptedPVs refuses a cluster's claim a new volume while one of Berth's PVs is reserved for it. An adopted PV is
// in that state for a moment before Kubernetes binds it, and for good if it does not fit.
func CheckAdoptedPVs(claim *corev1.PersistentVolumeClaim, pvs []*corev1.PersistentVolume) error {
	for _, pv := range pvs {
		reserved := ReservedFor(claim, pv) && (!objects.WasBound(pv) || pv.Spec.ClaimRef.UID == claim.UID)
		if reserved && pv.Name != NewPVName(claim) && OriginByPV(pv) == Provisioned {
			return fmt.Errorf("PersistentVolume %s is reserved for this claim, so no empty volume is made; "+
				"if Kubernetes does not bind the two, make the claim ask for no more than that PV's size, "+
				"and for its class and modes", pv.Name)
		}
	}
	return nil
}

// Adopt rebuilds the claim for which an orphan was made, and a PV that is reserved for a claim of that name. The PV is
// retained, because its reclaim policy is not known.
func Adopt(spec volume.Spec, capacity int64) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	mode, accessModes := corev1.PersistentVolumeFilesystem, spec.AccessModes
	if spec.Block {
		mode = corev1.PersistentVolumeBlock
	}
	if len(accessModes) == 0 {
		accessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      accessModes,
			StorageClassName: &spec.Class,
			VolumeMode:       &mode,
			Resources:        corev1.VolumeResourceRequirements{Requests: objects.Storage(min(spec.Size, capacity))},
		},
	}
	claim.Namespace, claim.Name, _ = strings.Cut(cmp.Or(spec.Claim, metav1.NamespaceDefault+"/"+spec.Name), "/")

	pv := objects.NewPV(spec, volume.DriverState{Capacity: capacity})
	pv.Spec.AccessModes, pv.Spec.VolumeMode = accessModes, &mode
	pv.Spec.StorageClassName, pv.Spec.MountOptions = spec.Class, spec.MountOptions
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	return pv, claim
}

// WaitsForAdoptedPV reports whether a claim that exists already is to get the adopted PV that was made for its name.
// That is so if it has been applied again and has no volume. Its size does not matter, since it can grow afterwards.
func WaitsForAdoptedPV(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return claim.Spec.VolumeName == "" && objects.IsBlock(claim.Spec.VolumeMode) == objects.IsBlock(pv.Spec.VolumeMode)
}
