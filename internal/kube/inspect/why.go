package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

var (
	podKinds   = []string{"", "po", "pod", "pods"}
	claimKinds = []string{"", "pvc", "persistentvolumeclaim", "persistentvolumeclaims"}
)

// Why says what the volumes of a pod or a claim wait for. The name may start with pod/ or pvc/. It needs no rights
// outside the namespace.
func Why(ctx context.Context, client *api.Client, namespace, name string) ([]string, error) {
	x := explainer{client, namespace}
	kind, bare, qualified := strings.Cut(name, "/")
	if !qualified {
		kind, bare = "", name
	}
	mayBePod := slices.Contains(podKinds, strings.ToLower(kind))
	mayBeClaim := slices.Contains(claimKinds, strings.ToLower(kind))
	if !mayBePod && !mayBeClaim {
		return nil, fmt.Errorf("%q is neither pod nor pvc", kind)
	}
	if mayBePod {
		if pod, err := api.Fetch(ctx, client.Core.Pods(namespace), bare); err != nil {
			return nil, err
		} else if pod != nil {
			return x.podAndVolumes(ctx, pod)
		}
	}
	if mayBeClaim {
		if claim, err := api.Fetch(ctx, client.Core.PersistentVolumeClaims(namespace), bare); err != nil {
			return nil, err
		} else if claim != nil {
			return x.claimAndPods(ctx, claim)
		}
	}
	return nil, fmt.Errorf("namespace %s has no %s %s", namespace, cmp.Or(kind, "pod or claim"), bare)
}

// An explainer gathers the evidence about the objects of one namespace.
type explainer struct {
	client    *api.Client
	namespace string
}

func (x explainer) eventsOf(ctx context.Context, object metav1.Object) ([]corev1.Event, error) {
	onlyItsOwn := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.GetUID())}
	events, err := x.client.Core.Events(x.namespace).List(ctx, onlyItsOwn)
	if err != nil {
		return nil, err
	}
	return events.Items, nil
}

// whyClaim returns what a claim waits for, or "".
func (x explainer) whyClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) (string, error) {
	var evidence policy.ClaimEvidence
	var err error
	if claim.Status.Phase == corev1.ClaimBound {
		evidence.PV, err = api.Fetch(ctx, x.client.Core.PersistentVolumes(), claim.Spec.VolumeName)
		if err != nil && !apierrors.IsForbidden(err) { // A user who may not read PVs is told the rest.
			return "", err
		}
	}
	if policy.NeedsEvents(claim, evidence.PV) {
		if evidence.Events, err = x.eventsOf(ctx, claim); err != nil {
			return "", err
		}
	}
	return policy.Cluster.WhyClaim(claim, evidence), nil
}

// claimAndPods returns a line for a claim, and one for each of its pods that waits.
func (x explainer) claimAndPods(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]string, error) {
	waits, err := x.whyClaim(ctx, claim)
	if err != nil {
		return nil, err
	}
	pods, err := x.client.Core.Pods(x.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	lines := []string{"pvc/" + claim.Name + ": " + cmp.Or(waits, "it is bound to "+claim.Spec.VolumeName)}
	for _, pod := range pods.Items {
		if !objects.UsesClaim(&pod, claim.Name) {
			continue
		}
		if text, waiting, err := x.whyPod(ctx, &pod); err != nil {
			return nil, err
		} else if waiting {
			lines = append(lines, "pod/"+pod.Name+": "+text)
		}
	}
	if len(lines) == 1 && waits == "" {
		lines[0] += ", and waits for nothing"
	}
	return lines, nil
}

// podAndVolumes returns a line for a pod, and one for each of its volumes that waits or has a fault.
func (x explainer) podAndVolumes(ctx context.Context, pod *corev1.Pod) ([]string, error) {
	text, _, err := x.whyPod(ctx, pod)
	lines := []string{"pod/" + pod.Name + ": " + text}
	if err != nil {
		return lines, err
	}
	for _, v := range pod.Spec.Volumes {
		line, err := x.whyVolume(ctx, pod, &v)
		if err != nil {
			return lines, err
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}

// whyVolume returns the line for one of a pod's volumes, or "" if there is nothing to say.
func (x explainer) whyVolume(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) (string, error) {
	if mayBeBerths := v.CSI != nil || v.FlexVolume != nil; mayBeBerths {
		return x.inlineFault(ctx, pod, v.Name)
	}
	name := objects.ClaimName(pod, v)
	if name == "" {
		return "", nil
	}
	claim, err := api.Fetch(ctx, x.client.Core.PersistentVolumeClaims(x.namespace), name)
	waits := "it does not exist"
	if claim != nil {
		waits, err = x.whyClaim(ctx, claim)
	}
	if waits == "" || err != nil {
		return "", err
	}
	return "pvc/" + name + ": " + waits, nil
}
