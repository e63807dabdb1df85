package policy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// Released reports whether a PV has lost its claim.
//
// On a cluster the PV must also name one particular claim, by its UID. Whoever hands a PV to a new claim removes the
// UID, and the phase catches up only later. On one machine Berth writes both together.
func (s Site) Released(pv *corev1.PersistentVolume) bool {
	phase := pv.Status.Phase
	return (phase == corev1.VolumeReleased || phase == corev1.VolumeFailed) && (s == OneMachine || objects.WasBound(pv))
}

// MustReclaim reports whether a PV asks for its data to be erased.
func (s Site) MustReclaim(pv *corev1.PersistentVolume) bool {
	return s.Released(pv) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// SameErasure reports whether two versions of one PV ask for the same data to be erased, and in the same way.
func SameErasure(before, now *corev1.PersistentVolume) bool {
	return equality.Semantic.DeepEqual(before.Spec, now.Spec) && WipeMethod(before, nil) == WipeMethod(now, nil)
}

// KeepsReleasedData reports whether a PV has lost its claim and its data stays all the same, because it is retained
// or because erasing it has failed for good.
func (s Site) KeepsReleasedData(pv *corev1.PersistentVolume) bool {
	return s.Released(pv) && (!s.MustReclaim(pv) || pv.Status.Phase == corev1.VolumeFailed)
}

const (
	// ReclaimReason is logged when the data of a PV that must be reclaimed is erased.
	ReclaimReason = "its PV is released, and has the reclaim policy Delete"
	// ReclaimedReason is logged when that PV is deleted afterwards.
	ReclaimedReason = "its volume has been deleted or wiped"
)

// An Origin says where a PV's storage came from, which decides who may erase it.
type Origin int

const (
	// External storage existed before its PV, and is not on the node. An NFS share is an example.
	External Origin = iota
	// Provisioned storage was made by Berth.
	Provisioned
	// DiscoveredDisk is a drive or a directory that Berth found in a discovery directory.
	DiscoveredDisk
	// HandWrittenDisk is a drive or a directory whose PV the user wrote.
	HandWrittenDisk
	// OtherProvisioner is storage that Kubernetes or another provisioner reclaims.
	OtherProvisioner
)

// OriginByPlan returns the origin of a PV on one machine, where the plan in the volume's record is at hand.
func OriginByPlan(pv *corev1.PersistentVolume, plan volume.Plan) Origin {
	switch {
	case plan.Provision:
		return Provisioned
	case !plan.OnNode:
		return External
	case OneMachine.Discovered(pv):
		return DiscoveredDisk
	}
	return HandWrittenDisk
}

// OriginByPV returns the origin of a PV on a cluster, where the controller sees only the PV.
func OriginByPV(pv *corev1.PersistentVolume) Origin {
	provisioner := pv.Annotations[objects.ProvisionedByKey]
	switch isLocal := pv.Spec.Local != nil; {
	case Cluster.Discovered(pv):
		return DiscoveredDisk
	case pv.Spec.HostPath != nil, isLocal && provisioner != "":
		return OtherProvisioner
	case isLocal:
		return HandWrittenDisk
	case provisioner == volume.CSIDriver:
		return Provisioned
	}
	return External
}

// An Erasure is the way in which a PV's data is erased.
type Erasure int

const (
	// NoErasure leaves the data and the PV as they are.
	NoErasure Erasure = iota
	// DeleteVolume has the volume's driver delete it.
	DeleteVolume
	// WipeDisk empties a drive or a directory, which stays.
	WipeDisk
)

// Erasure says how a PV's data is erased once [Site.MustReclaim] is true. An error says why Berth refuses to.
//
// On a cluster anybody's local PVs may be about, so a hand-written one is wiped only if the operator has listed its
// class in wipeClasses. On one machine every PV was given to Berth, and the list is not used.
func (s Site) Erasure(pv *corev1.PersistentVolume, origin Origin, wipeClasses []string) (Erasure, error) {
	switch class := pv.Spec.StorageClassName; {
	case origin == Provisioned:
		return DeleteVolume, nil
	case origin == HandWrittenDisk && s == Cluster && !slices.Contains(wipeClasses, class):
		return NoErasure, volume.Errorf(volume.ErrRefused, "its data stays: Berth wipes a hand-written local PV "+
			"only if its class, %q, is given to --wipe-class", class)
	case origin == HandWrittenDisk, origin == DiscoveredDisk:
		return WipeDisk, nil
	case origin == OtherProvisioner:
		return NoErasure, nil
	case s == Cluster:
		return NoErasure, volume.Errorf(volume.ErrRefused,
			"Berth did not make this volume, and never deletes one; the data stays")
	}
	source := objects.SourceNames(pv.Spec.PersistentVolumeSource)[0]
	return NoErasure, volume.Errorf(volume.ErrRefused, "Berth did not make this %s volume, and never wipes one", source)
}

// WipeMethod returns a PV's own method, or else that of its class, which may be nil.
func WipeMethod(pv *corev1.PersistentVolume, class *Class) volume.WipeMethod {
	method := volume.WipeMethod(pv.Annotations[objects.WipeKey])
	if method == "" && class != nil {
		return class.Wipe
	}
	return method
}

// WipeBeforeDeletion returns the method with which a volume that Berth made is overwritten before it is deleted, or ""
// if it is only deleted. Only data that is stored on the node can be overwritten.
//
// The controller learns where the data is from the node's report, which may be missing. So on a cluster a method that
// the PV itself names always goes to the agent, which knows.
func (s Site) WipeBeforeDeletion(pv *corev1.PersistentVolume, class *Class, storedOnNode bool) volume.WipeMethod {
	var method volume.WipeMethod
	switch {
	case storedOnNode: // An adopted PV names no method, so its class's counts.
		method = WipeMethod(pv, class)
	case s == Cluster:
		method = WipeMethod(pv, nil)
	}
	if !method.Overwrites() {
		return ""
	}
	return method
}

// CheckSoleOwner fails if one of the others is a second PV for the same volume of Berth's. The volume must not be
// erased while that PV exists, whatever its phase. One machine refuses to store such a PV in the first place.
func CheckSoleOwner(pv *corev1.PersistentVolume, others []*corev1.PersistentVolume) error {
	if !objects.IsBerthCSI(pv) {
		return nil
	}
	for _, other := range others {
		sameVolume := objects.IsBerthCSI(other) && other.Spec.CSI.VolumeHandle == pv.Spec.CSI.VolumeHandle
		if sameVolume && other.Name != pv.Name {
			return fmt.Errorf("PersistentVolume %s has the same volume handle, so the data stays until that has gone; "+
				"to leave the data to it, set the policy of %s to Retain and delete it", other.Name, pv.Name)
		}
	}
	return nil
}
