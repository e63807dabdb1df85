package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
)

// This file explains a StatefulSet or a Deployment by its pods.

// A workload has the fields that the two kinds share.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas int                   `json:"replicas"`
		Selector *metav1.LabelSelector `json:"selector"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func (x explainer) statefulSetNamed(ctx context.Context, name string) ([]string, error) {
	owns := func(owner *metav1.OwnerReference, _ *corev1.Pod) bool {
		return owner.Kind == "StatefulSet" && owner.Name == name
	}
	return x.workloadNamed(ctx, "sts", "statefulsets", name, owns)
}

func (x explainer) deploymentNamed(ctx context.Context, name string) ([]string, error) {
	owns := func(owner *metav1.OwnerReference, pod *corev1.Pod) bool {
		return owner.Kind == "ReplicaSet" && strings.HasSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"]) &&
			strings.HasPrefix(name, strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"]))
	}
	return x.workloadNamed(ctx, "deploy", "deployments", name, owns)
}

// workloadNamed returns a line for a workload, and the lines of each of its pods that is in trouble.
func (x explainer) workloadNamed(
	ctx context.Context, kind, resource, name string, owns func(*metav1.OwnerReference, *corev1.Pod) bool,
) ([]string, error) {
	request := x.client.Assignments.GetClient().Get().AbsPath("/apis/apps/v1")
	data, err := request.Namespace(x.namespace).Resource(resource).Name(name).DoRaw(ctx)
	if err != nil {
		return nil, api.IgnoreNotFound(err)
	}
	var w workload
	if err := json.Unmarshal(data, &w); err != nil {
		return nil, err
	}
	selected := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector)}
	list, err := x.client.Core.Pods(x.namespace).List(ctx, selected)
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || !owns(owner, &pod)
	})
	var lines []string
	var active, troubled int
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && !api.Finished(&pod) {
			active++
		}
		if ofPod, isTroubled, err := x.podAndVolumes(ctx, &pod); err != nil {
			return nil, err
		} else if isTroubled {
			lines, troubled = append(lines, ofPod...), troubled+1
		}
	}
	summary := fmt.Sprintf("%s/%s: pods wanted: %d, created: %d, waiting or in trouble: %d",
		kind, name, w.Spec.Replicas, active, troubled)
	if active < w.Spec.Replicas {
		failure, err := x.whyPodsAreMissing(ctx, &w)
		if err != nil {
			return nil, err
		} else if failure != "" {
			summary += "; the next pod cannot be created: " + failure
			if !aboutVolumes.MatchString(failure) {
				summary += " (" + notAVolume + ")"
			}
		}
	} else if troubled == 0 {
		summary += "; it waits for no volume"
	}
	return append([]string{summary}, lines...), nil
}

// whyPodsAreMissing returns the error with which a workload's controller last failed to create a pod, or "". A
// Deployment has that in a condition, and a StatefulSet in an event.
func (x explainer) whyPodsAreMissing(ctx context.Context, w *workload) (string, error) {
	for _, c := range w.Status.Conditions {
		if c.Type == "ReplicaFailure" && c.Status == metav1.ConditionTrue {
			return c.Message, nil
		}
	}
	events, err := x.eventsOf(ctx, w)
	if e := objects.NewestEvent(events, "FailedCreate", "SuccessfulCreate"); e.Type == corev1.EventTypeWarning {
		return e.Message, nil
	}
	return "", err
}
