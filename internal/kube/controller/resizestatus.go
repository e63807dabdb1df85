package controller

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A resizeStatus is how a claim shows a growth, in the terms that kubelet and kubectl know.
type resizeStatus struct {
	// state is empty once the growth has ended.
	state     corev1.ClaimResourceStatus
	condition corev1.PersistentVolumeClaimConditionType
	// capacity is set once the growth has ended.
	capacity int64
	// event is the reason of the event that a change raises, if it raises one.
	event   string
	message string
}

func resizeBegun(node string, size int64) resizeStatus {
	return resizeStatus{
		state:     corev1.PersistentVolumeClaimControllerResizeInProgress,
		condition: corev1.PersistentVolumeClaimResizing,
		event:     "Resizing",
		message:   fmt.Sprintf("node %s is growing it to %s", node, volume.FormatSize(size)),
	}
}

func resizePending(state corev1.ClaimResourceStatus, a *berthv1.Assignment) resizeStatus {
	return resizeStatus{
		state:     state,
		condition: corev1.PersistentVolumeClaimFileSystemResizePending,
		event:     "FileSystemResizeRequired",
		message:   a.Status.Message,
	}
}

// resizeFailure calls a growth infeasible if it has changed nothing. Kubernetes then lets the request be lowered.
func resizeFailure(a *berthv1.Assignment) resizeStatus {
	state := corev1.PersistentVolumeClaimControllerResizeInProgress
	if !a.Status.MayHaveSideEffects {
		state = corev1.PersistentVolumeClaimControllerResizeInfeasible
	}
	return resizeStatus{
		state:     state,
		condition: corev1.PersistentVolumeClaimControllerResizeError,
		message:   a.Describe(),
	}
}

func resizeDone(capacity int64) resizeStatus {
	message := "it has grown to " + volume.FormatSize(capacity)
	return resizeStatus{capacity: capacity, event: "VolumeResizeSuccessful", message: message}
}

var resizeConditions = []corev1.PersistentVolumeClaimConditionType{
	corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
	corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
}

// applyTo replaces what a claim's status says about growth.
func (r resizeStatus) applyTo(claim *corev1.PersistentVolumeClaim) {
	s := &claim.Status
	setCondition(s, resizeConditions, r.condition, r.message)
	s.AllocatedResources = corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()}
	if r.state == "" {
		s.AllocatedResourceStatuses, s.Capacity = nil, objects.Storage(r.capacity)
		return
	}
	s.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: r.state}
}

// showResize stores a claim's new status, and raises the event if anything has changed.
func (c *controller) showResize(ctx context.Context, claim *corev1.PersistentVolumeClaim, r resizeStatus) error {
	stored, err := api.Patch(ctx, c.client.Core.PersistentVolumeClaims(claim.Namespace), claim, r.applyTo, "status")
	if changed := err == nil && stored != claim; changed && r.event != "" {
		c.events.Event(claim, corev1.EventTypeNormal, r.event, r.message)
	}
	return err
}
