package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/objects"
)

// Discovered reports whether discovery made a PV. On a cluster, such a PV also names the node that has the disk.
func (s Site) Discovered(pv *corev1.PersistentVolume) bool {
	found := pv.Annotations[objects.DiscoveredInKey] != ""
	return found && (s == OneMachine || pv.Spec.Local != nil && pv.Annotations[objects.NodeKey] != "")
}

// DisksToOffer returns those of the disks that a scan found which are fit and are not taken. A disk is taken while it
// has a PV, and while it may still hold the data of one.
func DisksToOffer(found []disks.Disk, taken func(name string) bool) []disks.Disk {
	return slices.DeleteFunc(slices.Clone(found), func(d disks.Disk) bool { return d.Unfit != "" || taken(d.Name) })
}

// OfferDisk returns the PersistentVolume that offers a disk to the nodes that the affinity allows.
func OfferDisk(d disks.Disk, affinity *corev1.VolumeNodeAffinity) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      objects.Storage(d.Capacity),
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: d.From.ReclaimPolicy,
			StorageClassName:              d.From.Class,
			VolumeMode:                    new(corev1.PersistentVolumeFilesystem),
			NodeAffinity:                  affinity,
		},
	}
	pv.Name, pv.Annotations = d.Name, map[string]string{objects.DiscoveredInKey: d.From.Path}
	pv.Spec.Local = &corev1.LocalVolumeSource{Path: d.Path}
	if d.Device {
		pv.Spec.VolumeMode = &d.From.VolumeMode
		if d.From.FSType != "" {
			pv.Spec.Local.FSType = &d.From.FSType
		}
	}
	if d.Drive != "" {
		pv.Annotations[objects.DriveKey] = d.Drive
	}
	if d.From.Wipe != "" {
		pv.Annotations[objects.WipeKey] = string(d.From.Wipe)
	}
	return pv
}

// DiskOf returns the disk of a discovered PV. If a scan has not found it, the result is unfit and says so.
func DiskOf(pv *corev1.PersistentVolume, found []disks.Disk) disks.Disk {
	if i := slices.IndexFunc(found, func(d disks.Disk) bool { return d.Name == pv.Name }); i >= 0 {
		return found[i]
	}
	return disks.Disk{Unfit: "it is no longer in " + pv.Annotations[objects.DiscoveredInKey]}
}

// A DiskAction is what becomes of a discovered PV after a scan.
type DiskAction int

const (
	// LeavePV changes nothing.
	LeavePV DiskAction = iota
	// WithdrawPV deletes a PV that no claim has. Its disk is offered anew if it is still fit.
	WithdrawPV
	// MarkHealth records on the PV what is wrong with its disk, or that nothing is.
	MarkHealth
)

// ReviewDisk compares a discovered PV with its disk as it is now. The problem is empty if the two agree.
func (s Site) ReviewDisk(pv *corev1.PersistentVolume, d disks.Disk) (action DiskAction, problem string) {
	// Kubernetes binds by writing the claim reference first, and the phase later.
	free := s == Cluster && pv.Spec.ClaimRef == nil || s == OneMachine && pv.Status.Phase == corev1.VolumeAvailable
	switch {
	case s == Cluster && s.MustReclaim(pv): // The agent that wipes the disk says what is wrong with it.
		return LeavePV, ""
	case free && d.Unfit != "":
		return WithdrawPV, d.Unfit
	case free && !describes(pv, d):
		return WithdrawPV, "its place, class or size has changed"
	case free && s == OneMachine:
		return LeavePV, ""
	case s == Cluster && d.Unfit == "" && !samePlace(pv, d): // One machine follows the drive wherever it appears.
		return MarkHealth, "its drive is no longer at " + pv.Spec.Local.Path + ", which is what kubelet mounts"
	}
	return MarkHealth, d.Unfit
}

// describes reports whether a PV still offers the disk as it is.
func describes(pv *corev1.PersistentVolume, d disks.Disk) bool {
	var tolerance int64
	if !d.Device && d.Drive == "" { // The size that ZFS or btrfs shows changes a little as they are used.
		tolerance = d.Capacity / 100
	}
	offered := pv.Spec.Capacity.Storage().Value()
	sameSize := offered >= d.Capacity-tolerance && offered <= d.Capacity+tolerance
	return sameSize && samePlace(pv, d) && pv.Spec.StorageClassName == d.From.Class
}

func samePlace(pv *corev1.PersistentVolume, d disks.Disk) bool {
	return pv.Spec.Local != nil && pv.Spec.Local.Path == d.Path && pv.Annotations[objects.DriveKey] == d.Drive
}
