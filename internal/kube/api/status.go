package api

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// This file reads the status of Nodes and Pods.

// Ready reports whether a node's Ready condition is true.
func Ready(node *corev1.Node) bool { return readiness(node).Status == corev1.ConditionTrue }

// ReadyChanged returns when a node last became Ready, or ceased to be.
func ReadyChanged(node *corev1.Node) time.Time { return readiness(node).LastTransitionTime.Time }

// readiness returns a node's Ready condition, or the zero value.
func readiness(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// PodReady reports whether a pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Ended reports whether a pod has succeeded or failed.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Finished reports whether a pod no longer needs its volumes. As in Kubernetes' own controller, that is so once it has
// ended, or once it is being deleted and none of its containers may be running.
func Finished(pod *corev1.Pod) bool {
	if Ended(pod) {
		return true
	}
	s := pod.Status
	containers := slices.Concat(s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses)
	mayRun := func(c corev1.ContainerStatus) bool { return c.State.Waiting == nil && c.State.Terminated == nil }
	return pod.DeletionTimestamp != nil && !slices.ContainsFunc(containers, mayRun)
}
