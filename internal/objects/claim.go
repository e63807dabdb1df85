package objects

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// Request returns the bytes that a claim asks for.
func Request(claim *corev1.PersistentVolumeClaim) int64 {
	return claim.Spec.Resources.Requests.Storage().Value()
}

// Storage returns a size as the request of a claim, or the capacity of a claim or a PV.
func Storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: volume.Quantity(bytes)}
}

// IsBlock reports whether the volume mode of a claim or a PV asks for a raw device.
func IsBlock(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}

// ClaimRef returns the reference by which a PV is bound to a claim.
func ClaimRef(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}
}
