package objects

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// These annotations of a PersistentVolume are about automatic growth. They are not on the claim, because on a cluster
// a claim's author must not be able to raise the limit.
const (
	// AutoGrowToKey holds the size up to which the volume grows by itself.
	AutoGrowToKey = KeyPrefix + "auto-grow-to"
	// AutoGrowBlockedKey says why a volume that is nearly full does not grow by itself.
	AutoGrowBlockedKey = KeyPrefix + "auto-grow-blocked"
)

// These are the reasons of the events about automatic growth.
const (
	// ReasonAutoGrow says that a claim's request has been raised, and why.
	ReasonAutoGrow = "AutoGrow"
	// ReasonAutoGrowBlocked says why the request of a claim that is nearly full has not been raised.
	ReasonAutoGrowBlocked = "AutoGrowBlocked"
)

// AutoGrowLimit returns the size up to which a PV's volume grows by itself. That is 0 if the PV has no such limit, or
// one that can have no effect, which the error then explains.
func AutoGrowLimit(pv *corev1.PersistentVolume) (int64, error) {
	text, given := pv.Annotations[AutoGrowToKey]
	if !given {
		return 0, nil
	}
	if err := CheckAutoGrowable(pv); err != nil {
		return 0, err
	}
	return volume.ParseLimit(text)
}

// GrowsByItself reports whether a PV is bound, and has a limit up to which its volume is to grow.
func GrowsByItself(pv *corev1.PersistentVolume) bool {
	limit, _ := AutoGrowLimit(pv) // A limit that has no effect is reported where the PV is stored or shown.
	return limit > 0 && pv.Status.Phase == corev1.VolumeBound && WasBound(pv)
}

// CheckAutoGrowable fails for a PV whose volume Berth cannot both measure and enlarge.
func CheckAutoGrowable(pv *corev1.PersistentVolume) error {
	switch {
	case !IsBerthCSI(pv) || FromAttributes(pv.Spec.CSI.VolumeAttributes).Driver != volume.Bounded:
		return volume.Errorf(volume.ErrInvalid, "only a volume of the driver bounded grows by itself")
	case IsBlock(pv.Spec.VolumeMode):
		return ErrRawDeviceUnmeasurable
	}
	return nil
}

// ErrRawDeviceUnmeasurable is why a raw device takes no limit for automatic growth.
var ErrRawDeviceUnmeasurable = volume.Errorf(volume.ErrInvalid,
	"a raw device does not grow by itself, since Berth cannot tell how full it is")

// SetAutoGrowLimit has a PV's volume grow by itself up to a size. A limit of 0 turns that off.
func SetAutoGrowLimit(pv *corev1.PersistentVolume, limit int64) {
	SetAutoGrowBlocked(pv, "") // What blocked the growth is judged anew.
	if limit == 0 {
		delete(pv.Annotations, AutoGrowToKey)
	} else {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AutoGrowToKey, new(volume.Quantity(limit)).String())
	}
}

// SetAutoGrowBlocked records on a PV why its volume does not grow. An empty reason removes that.
func SetAutoGrowBlocked(pv *corev1.PersistentVolume, reason string) {
	if reason == "" {
		delete(pv.Annotations, AutoGrowBlockedKey)
	} else {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AutoGrowBlockedKey, reason)
	}
}
