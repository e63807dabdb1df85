package policy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/objects"
)

// This file has the rules by which one machine binds claims to PVs. They follow those of Kubernetes, which does the
// binding on a cluster.

// A Machine is the node that a PV's affinity must allow.
type Machine struct {
	Name   string
	Labels map[string]string
}

// ReservedFor reports whether a PV names the claim, whether or not the two are bound yet.
func ReservedFor(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name
}

// WhyNotBindable says why a PV cannot serve a claim, or returns "" if it can.
func WhyNotBindable(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, m Machine) string {
	class := ptr.Deref(claim.Spec.StorageClassName, pv.Spec.StorageClassName)
	selector, _ := metav1.LabelSelectorAsSelector(claim.Spec.Selector) // Reading the manifest has checked it.
	reserved := ReservedFor(claim, pv)
	selectorApplies := claim.Spec.Selector != nil && !reserved && claim.Spec.VolumeName == ""
	isMissing := func(m corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Spec.AccessModes, m) }
	switch {
	case pv.Status.Phase == corev1.VolumeBound:
		return "it is bound to the claim " + pv.Spec.ClaimRef.Name
	case pv.Status.Phase != corev1.VolumeAvailable:
		return fmt.Sprintf("it is %s, with the data of its last claim; %s", pv.Status.Phase, HowToReuse(pv))
	case pv.Spec.ClaimRef != nil && !reserved:
		return "it is reserved for the claim " + pv.Spec.ClaimRef.Name
	case pv.Spec.StorageClassName != class && !reserved:
		return fmt.Sprintf("its class is %q, not %q", pv.Spec.StorageClassName, class)
	case *pv.Spec.VolumeMode != *claim.Spec.VolumeMode:
		return fmt.Sprintf("its volumeMode is %s", *pv.Spec.VolumeMode)
	case pv.Spec.Capacity.Storage().Value() < objects.Request(claim):
		return fmt.Sprintf("it has only %s", pv.Spec.Capacity.Storage())
	case slices.ContainsFunc(claim.Spec.AccessModes, isMissing):
		return fmt.Sprintf("its access modes are %v", pv.Spec.AccessModes)
	case selectorApplies && !selector.Matches(labels.Set(pv.Labels)):
		return fmt.Sprintf("its labels do not match %s", selector)
	}
	if err := objects.CheckAffinity(pv, m.Name, m.Labels); err != nil {
		return err.Error()
	}
	return ""
}

// HowToReuse tells the user of one machine how to give a released PV's data to another claim.
func HowToReuse(pv *corev1.PersistentVolume) string {
	return "to reuse that, save `berth get pv " + pv.Name + " -o yaml` without its claimRef, " +
		"delete the PV and apply it again"
}
