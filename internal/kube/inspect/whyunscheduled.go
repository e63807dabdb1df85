package inspect

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file explains a pod that has no node. The scheduler only counts the nodes that it refused for each reason, so
// this finds the one node that the pod's volumes allow, and what is wrong with that.

// aboutVolumes matches every reason of the scheduler's that concerns a volume.
// It must not match "no new claims to deallocate", which is about devices, and follows any refusal.
var aboutVolumes = regexp.MustCompile(`(?i)volume|storage|disk\b|create claim|pvc`)

func (x explainer) whyUnscheduled(ctx context.Context, pod *corev1.Pod) (answer, error) {
	claims, err := x.claimsOf(ctx, pod)
	if err != nil {
		return answer{}, err
	}
	refusal := objects.SchedulerRefusal(pod)
	if refusal.Type == "" {
		return waits("it is not scheduled yet"), nil
	}
	a := waits("it is not scheduled: " + refusal.Message)
	for _, claim := range claims {
		cause, err := x.holderOf(ctx, claim, pod)
		if cause == "" && err == nil && refusal.Reason != corev1.PodReasonSchedulingGated {
			cause, err = x.troubleWithHome(ctx, claim, pod, claims)
		}
		if err != nil {
			return a, err
		} else if cause != "" {
			a.causes = append(a.causes, "pvc/"+claim.Name+": "+cause)
		}
	}
	if len(a.causes) == 0 && !aboutVolumes.MatchString(refusal.Message) {
		a.text = "it is not scheduled: " + refusal.Message + " (" + notAVolume + ")"
	}
	return a, nil
}

// claimsOf returns those of a pod's claims that exist.
func (x explainer) claimsOf(ctx context.Context, pod *corev1.Pod) (claims []*corev1.PersistentVolumeClaim, err error) {
	for _, name := range objects.ClaimNames(pod) {
		if claim, err := api.Fetch(ctx, x.client.Core.PersistentVolumeClaims(x.namespace), name); err != nil {
			return nil, err
		} else if claim != nil {
			claims = append(claims, claim)
		}
	}
	return claims, nil
}

// troubleWithHome says why a pod cannot go to the node that has one of its volumes. It returns "" if the claim does not
// tie the pod to one node.
func (x explainer) troubleWithHome(
	ctx context.Context, claim *corev1.PersistentVolumeClaim, pod *corev1.Pod, all []*corev1.PersistentVolumeClaim,
) (string, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return "", nil
	}
	pv, node, err := x.homeOf(ctx, claim)
	if madeOn := claim.Annotations[helpers.AnnSelectedNode]; apierrors.IsForbidden(err) && madeOn != "" {
		return "its volume was made on node " + madeOn + "; to see whether that node is the obstacle, " +
			"ask again with the right to read nodes and PersistentVolumes", nil
	} else if apierrors.IsForbidden(err) {
		return "to see whether its volume limits the pod to some nodes, " +
			"ask again with the right to read nodes and PersistentVolumes", nil
	} else if node == nil {
		return "", err
	}
	tied := "its data is on node " + node.Name + ", so the pod can run only there, but "
	if moving, err := x.whyMoving(ctx, claim.Name); moving != "" || err != nil { // The claim's own line says that.
		return "", err
	}
	var wayOut string
	if objects.IsBerthCSI(pv) && api.Ready(node) {
		wayOut = fmt.Sprintf("; or `kubectl berth move pvc/%s -n %s` takes the data to another node",
			claim.Name, claim.Namespace)
	}
	if obstacle := whyKeptOff(pod, node); obstacle != "" {
		stays, err := x.whyNotFollowing(ctx, claim, node)
		return tied + obstacle + wayOut + stays, err
	}
	shortage, err := x.lackOfResources(ctx, pod, node)
	if shortage == "" && err == nil {
		shortage, err = x.lackOfSpace(ctx, all, node.Name)
	}
	if shortage != "" {
		return tied + shortage + wayOut, nil
	} else if err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	return "its data is on node " + node.Name + ", so the pod can run only there", nil
}

// whyKeptOff says which state, taint or label of a node keeps a pod off it, with the way out, or returns "".
func whyKeptOff(pod *corev1.Pod, node *corev1.Node) string {
	switch err := (placement.Request{Pod: pod}).CheckMayRun(node); {
	case errors.Is(err, placement.ErrCordoned):
		return err.Error() + "; `kubectl uncordon " + node.Name + "` lets the pod run"
	case !api.Ready(node):
		return "that node is not Ready; bring it back, or delete the claim to start afresh without its data"
	case err != nil:
		return err.Error() + "; change the pod or the node"
	}
	return ""
}

// homeOf returns a bound claim's PV, and the only node that it allows. That is nil if the PV allows several, or none.
func (x explainer) homeOf(
	ctx context.Context,
	claim *corev1.PersistentVolumeClaim,
) (pv *corev1.PersistentVolume, home *corev1.Node, err error) {
	pv, err = api.Fetch(ctx, x.client.Core.PersistentVolumes(), claim.Spec.VolumeName)
	if pv == nil || pv.Spec.NodeAffinity == nil {
		return pv, home, err
	}
	nodes, err := x.client.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return pv, nil, err
	}
	allowed := slices.DeleteFunc(nodes.Items, func(n corev1.Node) bool { return !api.Admits(pv, n.Name, &n) })
	if len(allowed) == 1 {
		home = &allowed[0]
	}
	return pv, home, nil
}

// lackOfResources says which of a pod's requests a node has too little left for, or returns "".
func (x explainer) lackOfResources(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (string, error) {
	running := "spec.nodeName=" + node.Name + ",status.phase!=Succeeded,status.phase!=Failed"
	others, err := x.client.Core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: running})
	if err != nil {
		return "", err
	}
	var neighbours []placement.Neighbour
	for _, other := range others.Items {
		neighbours = append(neighbours, placement.NeighbourOf(&other))
	}
	if shortage := placement.LackOfResources(pod, node, neighbours); shortage != "" {
		return "that node " + shortage, nil
	}
	return "", nil
}

// lackOfSpace says why a node cannot make the volumes of those claims that Berth has yet to provision, or returns "".
func (x explainer) lackOfSpace(
	ctx context.Context, claims []*corev1.PersistentVolumeClaim, node string,
) (string, error) {
	var wanted []volume.Spec
	var names []string
	for _, claim := range claims {
		class, err := x.classOf(ctx, claim)
		if err != nil {
			return "", err
		} else if !policy.MayProvision(claim, class) {
			continue
		}
		o, err := policy.Cluster.OrderForClaim(claim, class)
		if err != nil {
			return "", err
		}
		wanted, names = append(wanted, o.Spec), append(names, claim.Name)
	}
	if len(wanted) == 0 {
		return "", nil
	}
	report, err := api.Fetch(ctx, x.client.Assignments, api.ReportName(node))
	if report == nil {
		return "", err
	}
	if unfit := (placement.Storage{Node: node, Inventory: report.Status.Inventory}).CheckFit(wanted); unfit != nil {
		return fmt.Sprintf("claim %s cannot get a volume there: %v; free some space there, or make the claim anew "+
			"with a smaller request or another class", strings.Join(names, " and claim "), unfit), nil
	}
	return "", nil
}

// classOf returns a claim's class, or nil if it has none.
func (x explainer) classOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (class *policy.Class, err error) {
	name := helpers.GetPersistentVolumeClaimClass(claim)
	if name == "" {
		return class, nil
	}
	object, err := api.Fetch(ctx, x.client.Storage.StorageClasses(), name)
	if object != nil {
		class = policy.ParseClass(object)
	}
	return class, err
}

// whyNotFollowing returns, as the end of a sentence, what the controller has last said of a claim that was to follow
// the drain of a node, and does not.
func (x explainer) whyNotFollowing(
	ctx context.Context, claim *corev1.PersistentVolumeClaim, node *corev1.Node,
) (string, error) {
	if !node.Spec.Unschedulable {
		return "", nil
	}
	events, err := x.eventsOf(ctx, claim)
	if said := objects.NewestEvent(events, objects.ReasonMoveHeldUp).Message; said != "" {
		return "; " + said, nil
	}
	return "", err
}
