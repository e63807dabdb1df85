package objects

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are the reasons of events that one part of Berth raises and another raises or reads too.
const (
	// ReasonProvisioningFailed says why a claim has no volume yet.
	ReasonProvisioningFailed = "ProvisioningFailed"
	// ReasonSnapshotFailed is on a VolumeSnapshot or a VolumeGroupSnapshot that cannot be taken or deleted yet.
	ReasonSnapshotFailed = "SnapshotFailed"
	// ReasonWorking says that an agent is taking long over a task.
	ReasonWorking = "Working"
	// ReasonMoving says what a move between nodes is doing.
	ReasonMoving = "Moving"
	// ReasonMoveHeldUp says why a move between nodes does not go on.
	ReasonMoveHeldUp = "MoveHeldUp"
	// ReasonPopulating says that a claim's volume is left to a volume populator.
	ReasonPopulating = "WaitForPopulator"
	// ReasonUnmountFailed says why a pod's volume is still mounted.
	ReasonUnmountFailed = "FailedUnmount"
	// ReasonResizeFailed says why a claim has not grown.
	ReasonResizeFailed = "VolumeResizeFailed"
	// ReasonModifyFailed says why a claim does not have its VolumeAttributesClass.
	ReasonModifyFailed = "VolumeModifyFailed"
	// ReasonFailedDelete says why a released PV has not been deleted.
	ReasonFailedDelete = "VolumeFailedDelete"
	// ReasonNodeGone says that the node which stores a claim's data no longer exists.
	ReasonNodeGone = "NodeGone"
	// ReasonIgnored names a setting that has no effect.
	ReasonIgnored = "SettingIgnored"
	// ReasonUnhealthy says what is wrong with a volume. It is repeated while that lasts.
	ReasonUnhealthy = "VolumeUnhealthy"
	// ReasonHealthy says that a volume has no fault any more.
	ReasonHealthy = "VolumeHealthy"
)

// These are the conditions that a claim has only on one machine.
const (
	// ClaimUnbound says why a claim has no volume.
	ClaimUnbound corev1.PersistentVolumeClaimConditionType = "Unbound"
	// ClaimInUse says which pod keeps a deleted claim from going.
	ClaimInUse corev1.PersistentVolumeClaimConditionType = "InUse"
)

// SetHealth records on a PV what is wrong with its volume. An empty problem marks it as healthy.
func SetHealth(pv *corev1.PersistentVolume, problem string) {
	if problem == "" {
		delete(pv.Annotations, UnhealthyKey)
	} else {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, UnhealthyKey, problem)
	}
}

// NewestEvent returns the newest of the events that have one of the reasons, or an empty event. Of two in the same
// second it takes the later in the list, since the API server sorts events by names that end in their time.
func NewestEvent(events []corev1.Event, reasons ...string) (newest corev1.Event) {
	when := func(e corev1.Event) time.Time { return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time) }
	for _, e := range events {
		if slices.Contains(reasons, e.Reason) && !when(e).Before(when(newest)) {
			newest = e
		}
	}
	return newest
}
