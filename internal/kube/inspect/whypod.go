package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
)

// These are the reasons of the events that an attach/detach controller raises on a pod.
const (
	attachFailed    = "FailedAttachVolume"
	attachSucceeded = "SuccessfulAttachVolume"
)

// whyPod says how far a pod is with getting its volumes, and whether it waits for something.
func (x explainer) whyPod(ctx context.Context, pod *corev1.Pod) (text string, waiting bool, err error) {
	var mountedAt *metav1.Time
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status != corev1.ConditionTrue {
			return "it is not scheduled: " + c.Message, true, nil
		}
		if c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue {
			mountedAt = &c.LastTransitionTime
		}
	}
	switch {
	case api.Finished(pod):
		return "it has ended", false, nil
	case pod.Spec.NodeName == "":
		return "it is not scheduled yet", true, nil
	}
	if trouble := x.troubleWithNode(ctx, pod.Spec.NodeName); trouble != "" {
		return trouble, true, nil
	}
	events, err := x.eventsOf(ctx, pod)
	if mountedAt == nil {
		return whyNotMounted(pod, events), true, err
	}
	trouble := troubleSinceMount(events, mountedAt)
	return cmp.Or(trouble, "its volumes are mounted on node "+pod.Spec.NodeName), trouble != "", err
}

// whyNotMounted prefers the sentence of the attach/detach controller, since kubelet only knows that it waits.
func whyNotMounted(pod *corev1.Pod, events []corev1.Event) string {
	e := objects.NewestEvent(events, attachFailed, attachSucceeded)
	if e.Reason != attachFailed {
		e = objects.NewestEvent(events, "FailedMount", "FailedMapVolume")
	}
	text := "node " + pod.Spec.NodeName + " is setting it up, and no volume has failed so far"
	if time.Since(pod.CreationTimestamp.Time) > 30*time.Second {
		text += "; if one of them attaches, see whether an attach/detach controller runs: " +
			"Kubernetes' own, or Berth's with controller.replaceAttachDetach"
	}
	return cmp.Or(e.Message, text)
}

// troubleSinceMount says what has gone wrong with the volumes of a running pod, or returns "".
func troubleSinceMount(events []corev1.Event, mountedAt *metav1.Time) string {
	e := objects.NewestEvent(events, attachFailed, attachSucceeded, node.ReasonAbandoned)
	if e.Type != corev1.EventTypeWarning || e.LastTimestamp.Before(mountedAt) {
		e = objects.NewestEvent(events, node.ReasonDeviceChanged)
	}
	return e.Message
}

// troubleWithNode says what is wrong with a pod's node. It returns "" if nothing is, or if the user may not read nodes.
func (x explainer) troubleWithNode(ctx context.Context, name string) string {
	switch n, err := api.Fetch(ctx, x.client.Core.Nodes(), name); {
	case apierrors.IsForbidden(err), n != nil && api.Ready(n):
		return ""
	case err != nil:
		return fmt.Sprintf("its node %s cannot be read: %v", name, err)
	case n == nil:
		return "its node " + name + " no longer exists; Kubernetes deletes the pod within a minute"
	}
	return fmt.Sprintf("its node %s is not Ready, so nothing can be mounted or unmounted there, "+
		"and its attached volumes may have been taken; if the node is powered off, "+
		"`kubectl taint node %[1]s %s=nodeshutdown:NoExecute` frees them", name, corev1.TaintNodeOutOfService)
}

// inlineFault says what is wrong with one of a pod's own volumes, or returns "".
func (x explainer) inlineFault(ctx context.Context, pod *corev1.Pod, name string) (string, error) {
	events, err := x.eventsOf(ctx, pod)
	events = slices.DeleteFunc(events, func(e corev1.Event) bool {
		return e.InvolvedObject.FieldPath != api.VolumeField(name)
	})
	e := objects.NewestEvent(events, objects.ReasonUnhealthy, objects.ReasonHealthy)
	// The agent repeats the event each minute. An older one is of a fault whose end it missed in a restart.
	if e.Reason != objects.ReasonUnhealthy || time.Since(e.LastTimestamp.Time) > 5*time.Minute {
		return "", err
	}
	return e.Message, nil
}
