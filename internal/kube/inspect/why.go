package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
)

// Why says what the volumes of a pod or a claim wait for. The name may start with
// pod/ or pvc/. It needs no rights outside the namespace.
func Why(ctx context.Context, client *api.Client, namespace, name string) ([]string, error) {
	w := asker{client, namespace}
	kind, bare, qualified := strings.Cut(name, "/")
	if !qualified {
		kind, bare = "", name
	}
	isPod := slices.Contains([]string{"", "po", "pod", "pods"}, strings.ToLower(kind))
	isClaim := slices.Contains(
		[]string{"", "pvc", "persistentvolumeclaim", "persistentvolumeclaims"},
		strings.ToLower(kind),
	)
	if !isPod && !isClaim {
		return nil, fmt.Errorf("%q is neither pod nor pvc", kind)
	}
	if isPod {
		if pod, err := api.Fetch(ctx, client.Core.Pods(namespace), bare); err != nil {
			return nil, err
		} else if pod != nil {
			return w.pod(ctx, pod)
		}
	}
	if isClaim {
		if claim, err := api.Fetch(ctx, client.Core.PersistentVolumeClaims(namespace), bare); err != nil {
			return nil, err
		} else if claim != nil {
			return w.claimAndPods(ctx, claim)
		}
	}
	return nil, fmt.Errorf("namespace %s has no %s %s", namespace, cmp.Or(kind, "pod or claim"), bare)
}

type asker struct {
	client    *api.Client
	namespace string
}

// latest returns an object's newest event among those with the reasons, or an empty one.
func (w asker) latest(ctx context.Context, of metav1.Object, reasons ...string) (newest corev1.Event, err error) {
	return w.latestWhere(ctx, "involvedObject.uid="+string(of.GetUID()), reasons...)
}

func (w asker) latestWhere(ctx context.Context, selector string, reasons ...string) (newest corev1.Event, err error) {
	events, err := w.client.Core.Events(w.namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return newest, err
	}
	when := func(e corev1.Event) time.Time { return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time) }
	for _, e := range events.Items { // in the order of their names, which end in the time of their making
		if slices.Contains(reasons, e.Reason) && !when(e).Before(when(newest)) {
			newest = e
		}
	}
	return newest, nil
}

// claim returns what a claim waits for, or "".
func (w asker) claim(ctx context.Context, claim *corev1.PersistentVolumeClaim) (string, error) {
	if claim.DeletionTimestamp != nil {
		return "it is being deleted, once no pod uses it", nil
	}
	if claim.Status.Phase != corev1.ClaimBound {
		e, err := w.latest(ctx, claim, "ProvisioningFailed", "Working")
		if e.Message == "" && err == nil {
			e, err = w.latest(
				ctx,
				claim,
				"WaitForFirstConsumer",
				"WaitForPodScheduled",
				"ExternalProvisioning",
				"FailedBinding",
				"ClaimLost",
			)
		}
		return cmp.Or(e.Message, "it is "+string(claim.Status.Phase)), err
	}
	// Whoever may not read PVs is told the rest.
	pv, err := api.Fetch(ctx, w.client.Core.PersistentVolumes(), claim.Spec.VolumeName)
	if err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	if pv != nil && pv.Annotations[objects.UnhealthyKey] != "" {
		return "its disk is unhealthy: " + pv.Annotations[objects.UnhealthyKey], nil
	} else if pv == nil || pv.Annotations[objects.NodeGoneKey] != "" {
		if e, err := w.latest(ctx, claim, "NodeGone"); e.Message != "" || err != nil {
			return e.Message, err
		}
	}
	if pv == nil {
		e, err := w.latest(ctx, claim, objects.ReasonUnhealthy, objects.ReasonHealthy)
		if e.Reason == objects.ReasonUnhealthy || err != nil {
			return "its disk is unhealthy: " + e.Message, err
		}
	}
	for _, c := range claim.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			return strings.TrimSuffix(string(c.Type)+": "+c.Message, ": "), nil
		}
	}
	return "", nil
}

func (w asker) claimAndPods(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]string, error) {
	waits, errClaim := w.claim(ctx, claim)
	pods, errPods := w.client.Core.Pods(w.namespace).List(ctx, metav1.ListOptions{})
	if err := cmp.Or(errClaim, errPods); err != nil {
		return nil, err
	}
	lines := []string{"pvc/" + claim.Name + ": " + cmp.Or(waits, "it is bound to "+claim.Spec.VolumeName)}
	for _, pod := range pods.Items {
		if slices.ContainsFunc(
			pod.Spec.Volumes,
			func(v corev1.Volume) bool { return objects.ClaimName(&pod, &v) == claim.Name },
		) {
			if text, content, err := w.start(ctx, &pod); err != nil {
				return nil, err
			} else if !content {
				lines = append(lines, "pod/"+pod.Name+": "+text)
			}
		}
	}
	if len(lines) == 1 && waits == "" {
		lines[0] += ", and waits for nothing"
	}
	return lines, nil
}

func (w asker) pod(ctx context.Context, pod *corev1.Pod) ([]string, error) {
	text, _, err := w.start(ctx, pod)
	lines := []string{"pod/" + pod.Name + ": " + text}
	for _, v := range pod.Spec.Volumes {
		name, waits := objects.ClaimName(pod, &v), "it does not exist"
		if mayBeBerths := v.CSI != nil || v.FlexVolume != nil; mayBeBerths && err == nil {
			var fault string
			if fault, err = w.inlineFault(ctx, pod, v.Name); fault != "" {
				lines = append(lines, fault)
			}
		}
		if name == "" || err != nil {
			continue
		}
		var claim *corev1.PersistentVolumeClaim
		claim, err = api.Fetch(ctx, w.client.Core.PersistentVolumeClaims(w.namespace), name)
		if claim != nil {
			waits, err = w.claim(ctx, claim)
		}
		if waits != "" {
			lines = append(lines, "pvc/"+name+": "+waits)
		}
	}
	return lines, err
}

// inlineFault says what is wrong with one of a pod's own volumes, or returns "".
func (w asker) inlineFault(ctx context.Context, pod *corev1.Pod, name string) (string, error) {
	selector := "involvedObject.uid=" + string(pod.UID) + ",involvedObject.fieldPath=" + api.VolumeField(name)
	e, err := w.latestWhere(ctx, selector, objects.ReasonUnhealthy, objects.ReasonHealthy)
	// The agent repeats the event each minute, and may have missed the fault's end in a restart.
	if e.Reason != objects.ReasonUnhealthy || time.Since(e.LastTimestamp.Time) > 5*time.Minute {
		return "", err
	}
	return e.Message, nil
}

// start says what keeps a pod from having its volumes, and whether it is content.
func (w asker) start(ctx context.Context, pod *corev1.Pod) (text string, content bool, err error) {
	var mounted *metav1.Time
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status != corev1.ConditionTrue {
			return "it is not scheduled: " + c.Message, false, nil
		} else if c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue {
			mounted = &c.LastTransitionTime
		}
	}
	switch {
	case api.Finished(pod):
		return "it has ended", true, nil
	case pod.Spec.NodeName == "":
		return "it is not scheduled yet", false, nil
	}
	if trouble := w.node(ctx, pod.Spec.NodeName); trouble != "" {
		return trouble, false, nil
	}
	if mounted != nil {
		e, err := w.latest(ctx, pod, "FailedAttachVolume", "SuccessfulAttachVolume", node.ReasonAbandoned)
		if err == nil && (e.Type != corev1.EventTypeWarning || e.LastTimestamp.Before(mounted)) {
			e, err = w.latest(ctx, pod, node.ReasonDeviceChanged)
		}
		return cmp.Or(e.Message, "its volumes are mounted on node "+pod.Spec.NodeName), e.Message == "", err
	}
	// The controller's sentence comes first, since kubelet only knows that it waits.
	e, err := w.latest(ctx, pod, "FailedAttachVolume", "SuccessfulAttachVolume")
	if err == nil && e.Reason != "FailedAttachVolume" {
		e, err = w.latest(ctx, pod, "FailedMount", "FailedMapVolume")
	}
	text = "node " + pod.Spec.NodeName + " is setting it up, and no volume has failed so far"
	if time.Since(pod.CreationTimestamp.Time) > 30*time.Second {
		text += "; if one of them attaches, see whether an attach/detach controller runs: Kubernetes' own, or Berth's with controller.replaceAttachDetach"
	}
	return cmp.Or(e.Message, text), false, err
}

// node says what is wrong with a pod's node, to whoever may read nodes.
func (w asker) node(ctx context.Context, name string) string {
	switch n, err := api.Fetch(ctx, w.client.Core.Nodes(), name); {
	case apierrors.IsForbidden(err), n != nil && api.Ready(n):
		return ""
	case err != nil:
		return fmt.Sprintf("its node %s cannot be read: %v", name, err)
	case n == nil:
		return "its node " + name + " no longer exists; Kubernetes deletes the pod within a minute"
	}
	return fmt.Sprintf(
		"its node %s is not Ready, so nothing can be mounted or unmounted there, and its attached volumes may have been taken; "+
			"if the node is powered off, `kubectl taint node %[1]s %s=nodeshutdown:NoExecute` frees them",
		name,
		corev1.TaintNodeOutOfService,
	)
}
