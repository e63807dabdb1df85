package moves

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/objects"
)

// This file finds and evicts the pods of a move. The controller watches no pod that has a node, so it asks for them.

// podsOn returns a namespace's pods that have not ended, and have no node or one of the given ones.
func (c *Controller) podsOn(ctx context.Context, namespace string, nodes ...string) (pods []*corev1.Pod, err error) {
	for _, node := range append([]string{""}, nodes...) { // In this order, none is missed that gets a node meanwhile.
		list, err := c.client.Core.Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
		if err != nil {
			return nil, err
		}
		for _, pod := range list.Items {
			pods = slices.DeleteFunc(pods, func(seen *corev1.Pod) bool { return seen.UID == pod.UID })
			if !api.Ended(&pod) {
				pods = append(pods, &pod)
			}
		}
	}
	return pods, nil
}

// stoppedAgent returns the name of the pod of a node's agent if that is not Ready, and otherwise "".
func (c *Controller) stoppedAgent(ctx context.Context, node string) (string, error) {
	list, err := c.client.Core.Pods(c.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return "", err
	}
	for _, pod := range list.Items {
		if api.IsAgent(&pod) && !api.PodReady(&pod) {
			return pod.Name, nil
		}
	}
	return "", nil
}

// claimOf returns the name of a volume's claim, which is in the move's namespace, or "".
func (t *transfer) claimOf(v berthv1.TransferVolume) string {
	_, name, _ := strings.Cut(v.Claim, "/")
	return name
}

func (t *transfer) claims() (names []string) {
	for _, v := range t.Volumes {
		if name := t.claimOf(v); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func (t *transfer) lookAtPods(ctx context.Context, s *sighting) error {
	claims, nodes := t.claims(), []string{t.Source}
	if len(claims) == 0 || t.record == nil || t.Step == berthv1.StepUndo {
		return nil
	} else if t.Step == berthv1.StepRelease {
		nodes = append(nodes, t.Target)
	}
	pods, err := t.c.podsOn(ctx, t.For.Namespace, nodes...)
	for _, pod := range pods {
		if slices.ContainsFunc(claims, func(name string) bool { return objects.UsesClaim(pod, name) }) {
			s.pods, s.Pods = append(s.pods, pod), append(s.Pods, t.judge(ctx, s, pod))
		}
	}
	return err
}

// judge returns a pod as package move sees it, and notes what keeps it from being evicted.
func (t *transfer) judge(ctx context.Context, s *sighting, pod *corev1.Pod) move.Pod {
	p := move.Pod{Place: move.Elsewhere, Terminating: pod.DeletionTimestamp != nil}
	switch pod.Spec.NodeName {
	case "":
		p.Place = move.Unscheduled
	case t.Source:
		p.Place, p.Holds = move.OnSource, t.source != nil && slices.Contains(t.source.Status.Transfer.Users, pod.UID)
	}
	waited := min(time.Since(pod.CreationTimestamp.Time), time.Since(t.Since.Time))
	p.KeptWaiting = t.Step == berthv1.StepSeal && !p.Holds && waited > sealPatience
	isPastSeal := t.Step == berthv1.StepSwitch || t.Step == berthv1.StepRelease
	isTooEarly := t.Step == berthv1.StepCopy && s.Record.Reached != s.Record.Epoch
	if p.Place != move.OnSource || p.Terminating || isTooEarly || s.OnDrain && !isPastSeal {
		return p
	}
	why, advice := whyNotRecreated(pod), "it waits for that pod to end or to be deleted"
	if why == "" {
		err := t.c.askToEvict(ctx, pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsForbidden(err) {
			why = "Berth may not evict pods unless the chart value moves.evictPods is set"
			advice = "set that, or cordon node " + t.Source + " and delete the pod"
		} else if err != nil {
			p.Guarded, s.obstacle = true, refusedEviction(pod, err)
		}
	}
	if p.Stays = why != ""; p.Stays && isPastSeal {
		s.obstacle = "pod " + pod.Name + " is on node " + t.Source + ", which its volumes have left; " +
			"delete it, since " + why
	} else if p.Stays {
		s.obstacle = "pod " + pod.Name + " is not evicted, since " + why + "; " + advice
	}
	return p
}

func refusedEviction(pod *corev1.Pod, refusal error) string {
	reason := refusal.Error()
	if budget, isGiven := apierrors.StatusCause(refusal, policyv1.DisruptionBudgetCause); isGiven {
		reason = budget.Message // This one names the budget.
	}
	return "it waits until pod " + pod.Name + " may be evicted: " + strings.TrimSuffix(reason, ".")
}

// whyNotRecreated says why a pod would not come back on another node, or returns "".
func whyNotRecreated(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
		return "nothing would recreate it"
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return "it runs to completion, and its " + owner.Kind + " might count that as a failure"
	case namesItsNode(pod):
		return "its " + owner.Kind + " names the node in the pod's spec"
	}
	return ""
}

// namesItsNode reports whether a pod's author chose its node. The scheduler's choice has no field manager.
func namesItsNode(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	})
}

func isRefusedByScheduler(pod *corev1.Pod) bool {
	isMakingRoom := pod.Status.NominatedNodeName != ""
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !isMakingRoom &&
		objects.SchedulerRefusal(pod).Reason == corev1.PodReasonUnschedulable
}

func (c *Controller) askToEvict(ctx context.Context, pod *corev1.Pod, options metav1.DeleteOptions) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // The client would go on retrying some refusals for minutes.
	defer cancel()
	options.Preconditions = &metav1.Preconditions{UID: &pod.UID}
	eviction := &policyv1.Eviction{DeleteOptions: &options}
	eviction.Namespace, eviction.Name = pod.Namespace, pod.Name
	err := c.client.Core.Pods(pod.Namespace).EvictV1(ctx, eviction)
	if hasGone := apierrors.IsNotFound(err) || apierrors.IsConflict(err); hasGone {
		return nil
	}
	return err
}

func (t *transfer) evict(ctx context.Context, pod *corev1.Pod) (waits string, err error) {
	var options metav1.DeleteOptions
	reason := "its volumes are moving to node " + t.Target
	if t.Step != berthv1.StepSeal { // The seal has kept it from starting, so there is nothing to stop gracefully.
		options.GracePeriodSeconds, reason = new(int64(0)), "its volumes have moved to node "+t.Target
	}
	if err := t.c.askToEvict(ctx, pod, options); apierrors.IsTooManyRequests(err) {
		return refusedEviction(pod, err), nil
	} else if err != nil {
		return "", err
	}
	slog.Info("evicted a pod", "pod", pod.Namespace+"/"+pod.Name, "reason", reason)
	t.c.events.Event(pod, corev1.EventTypeNormal, objects.ReasonMoving, "Berth has evicted it, since "+reason)
	t.c.queue.Add(t.For.UID)
	return "", nil
}
