package inspect

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
)

// This file finds the rules by which Kubernetes keeps a claim from a pod, however healthy its volume is.

// whyClaimIsWithheld says why a pod that has a node will not get one of its claims, or returns "".
func (x explainer) whyClaimIsWithheld(ctx context.Context, pod *corev1.Pod) (string, error) {
	claims, err := x.claimsOf(ctx, pod)
	if err != nil {
		return "", err
	}
	for _, claim := range claims {
		if needsScheduler, err := x.waitsForScheduler(ctx, claim); err != nil {
			return "", err
		} else if needsScheduler { // The scheduler gives a pod its node only once all of its claims are bound.
			return fmt.Sprintf(
				"it has nodeName %s, which bypasses the scheduler, and claim %s gets a volume only when "+
					"the scheduler chooses a node; replace nodeName with the nodeSelector %s: %[1]s",
				pod.Spec.NodeName,
				claim.Name,
				corev1.LabelHostname,
			), nil
		}
		if held, err := x.holderOf(ctx, claim, pod); err != nil {
			return "", err
		} else if held != "" {
			return "it waits for claim " + claim.Name + ": " + held, nil
		}
	}
	return "", nil
}

// waitsForScheduler reports whether a claim is unbound, and stays so until the scheduler selects a node for it.
func (x explainer) waitsForScheduler(ctx context.Context, claim *corev1.PersistentVolumeClaim) (bool, error) {
	if claim.Spec.VolumeName != "" || claim.Annotations[helpers.AnnSelectedNode] != "" {
		return false, nil
	}
	class, err := x.classOf(ctx, claim)
	if !apierrors.IsForbidden(err) {
		return class != nil && class.WaitsForPod, err
	}
	events, err := x.eventsOf(ctx, claim)
	return objects.NewestEvent(events, "WaitForFirstConsumer", "WaitForPodScheduled").Reason != "", err
}

// holderOf says which other pod has a claim that allows only one, or returns "". A pod that has its volumes mounted is
// preferred. One that has merely been given a node keeps others from being scheduled, but not from mounting.
func (x explainer) holderOf(ctx context.Context, claim *corev1.PersistentVolumeClaim, pod *corev1.Pod) (string, error) {
	if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return "", nil
	}
	pods, err := x.client.Core.Pods(x.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	var holder *corev1.Pod
	for _, other := range pods.Items {
		isOnANode := other.Spec.NodeName != "" && !api.Ended(&other)
		if other.UID == pod.UID || !isOnANode || !objects.UsesClaim(&other, claim.Name) {
			continue
		}
		if mountedSince(&other) != nil || holder == nil && pod.Spec.NodeName == "" {
			holder = &other
		}
	}
	if holder == nil {
		return "", nil
	}
	return fmt.Sprintf("it allows one pod at a time (ReadWriteOncePod), and pod %s on node %s has it",
		holder.Name, holder.Spec.NodeName), nil
}
