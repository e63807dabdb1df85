package objects

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// IOLimitsKey is the annotation of a cluster's PV that holds its AttributeLimits, as JSON.
const IOLimitsKey = KeyPrefix + "io-limits"

// AttributeLimits are the I/O limits that a volume is to have because of a VolumeAttributesClass. The PV keeps them, so
// they follow the volume to another node.
type AttributeLimits struct {
	// Class is empty if the claim has given up its class again.
	Class  string          `json:"class"`
	Limits volume.IOLimits `json:"limits"`
}

// AttributeLimitsOf returns a PV's limits. It returns false if the PV has none, or none that can be read.
func AttributeLimitsOf(pv *corev1.PersistentVolume) (limits AttributeLimits, found bool) {
	text, given := pv.Annotations[IOLimitsKey]
	return limits, given && IsBerthCSI(pv) && json.Unmarshal([]byte(text), &limits) == nil
}

// SetAttributeLimits records limits on a PV.
func SetAttributeLimits(pv *corev1.PersistentVolume, limits AttributeLimits) {
	text, _ := json.Marshal(limits) // Plain data always encodes.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, IOLimitsKey, string(text))
}
