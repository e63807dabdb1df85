package api

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
)

// CheckHandle fails if one of the others is a second PV for the same volume of Berth's. The volume must not be erased
// while that PV exists, whatever its phase.
func CheckHandle(pv *corev1.PersistentVolume, others []*corev1.PersistentVolume) error {
	for _, other := range others {
		if objects.IsBerthCSI(pv) && objects.IsBerthCSI(other) && other.Name != pv.Name && other.Spec.CSI.VolumeHandle == pv.Spec.CSI.VolumeHandle {
			return fmt.Errorf("PersistentVolume %s has the same volume handle, so the data stays until that has gone; "+
				"to leave the data to it, set the policy of %s to Retain and delete it", other.Name, pv.Name)
		}
	}
	return nil
}
