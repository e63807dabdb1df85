package api

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// This file reads the status of Nodes and Pods.

// Ready reports whether a node's Ready condition is true.
func Ready(node *corev1.Node) bool {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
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
