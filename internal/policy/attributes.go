package policy

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// LimitsUnder returns the I/O limits that a PV's volume has under a VolumeAttributesClass, which may be nil. A limit
// that the class does not name is the one with which the volume was made, whichever classes it has had in between.
func LimitsUnder(class *storagev1.VolumeAttributesClass, pv *corev1.PersistentVolume) (volume.IOLimits, error) {
	spec := objects.FromAttributes(pv.Spec.CSI.VolumeAttributes)
	if !objects.IsBounded(spec) {
		return volume.IOLimits{}, volume.ErrNotLimitable
	}
	limits, err := volume.IOLimits{}.With(spec.Options)
	if err != nil || class == nil {
		return limits, err
	}
	if class.DriverName != volume.CSIDriver {
		return limits, fmt.Errorf("it is for the driver %s, not for %s", class.DriverName, volume.CSIDriver)
	}
	return limits.WithOnly(class.Parameters)
}
