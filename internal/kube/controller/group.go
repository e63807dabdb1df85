package controller

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds the claims that must be provisioned together. The scheduler checks each of a pod's claims alone, so
// one could otherwise bind on a node that has no room for the next, and tie the pod to it for good.

// A group is those claims of a pod that wait for a volume on the pod's node. A claim that shares no waiting pod with
// another is a group by itself.
type group struct {
	// pod is nil if no pod waits for the claim.
	pod    *corev1.Pod
	orders []*policy.Order
	// ties are the affinities of the pod's other volumes, and the topologies of the orders' classes.
	ties []placement.Tie
}

// groupOf returns the group of an order, which is among the group's orders. If several pods wait for the claim, one
// for which the scheduler has chosen a node is preferred, and then one with more claims.
func (c *controller) groupOf(ctx context.Context, o *policy.Order) (*group, error) {
	best := &group{orders: []*policy.Order{o}}
	if node := selectedNode(o); node == "" || !c.tiesPodToNode(o, node) {
		return best, nil
	}
	pods, err := c.podsWaitingFor(ctx, o.Claim)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		g, err := c.groupOfPod(pod, o)
		if err != nil {
			return nil, err
		}
		isLarger := len(g.orders) > len(best.orders)
		if best.pod == nil || g.confirmed() && !best.confirmed() || g.confirmed() == best.confirmed() && isLarger {
			best = g
		}
	}
	return best, nil
}

// tiesPodToNode reports whether an order is made on the node of its pod, and its volume could be used only there.
func (c *controller) tiesPodToNode(o *policy.Order, node string) bool {
	reach, _ := policy.Cluster.CheckOrder(o, c.isPooled(node, o.Spec.Driver)) // A refused order holds up its group.
	return o.Class.WaitsForPod && o.Populator == "" && reach == policy.OneNode
}

// podsWaitingFor returns the unscheduled pods that use a claim. If the cache has none it may be behind the claim's, so
// the API server is asked.
func (c *controller) podsWaitingFor(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	pods := c.pods.Find(byClaim(claim.Namespace + "/" + claim.Name))
	if len(pods) > 0 {
		return pods, nil
	}
	list, err := c.client.Core.Pods(claim.Namespace).List(ctx, metav1.ListOptions{FieldSelector: unscheduledPods})
	if err != nil {
		return nil, err
	}
	for _, whole := range list.Items {
		if pod := pickPod(&whole); pod != nil && objects.UsesClaim(pod, claim.Name) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// groupOfPod returns the group of a pod that uses the order's claim.
func (c *controller) groupOfPod(pod *corev1.Pod, own *policy.Order) (*group, error) {
	g := &group{pod: pod}
	for _, name := range objects.ClaimNames(pod) {
		key := pod.Namespace + "/" + name
		claim := c.claims.Get(key)
		o, err := c.orderOf(claim)
		if err != nil {
			return nil, err
		}
		if name == own.Claim.Name {
			o = own
		} else if affinity := c.affinityOfClaim(key, claim); affinity != nil {
			g.ties = append(g.ties, placement.Tie{Owner: "the volume of claim " + name, Affinity: affinity})
			continue
		}
		switch isOthersToProvision := claim != nil && claim.Spec.VolumeName == "" && (o == nil || o.Populator != ""); {
		case o != nil && c.tiesPodToNode(o, selectedNode(own)):
			g.orders = append(g.orders, o)
			g.ties = append(g.ties, placement.Tie{Owner: "class " + o.Class.Name, Affinity: o.Class.Topology})
		case isOthersToProvision && claim.Annotations[helpers.AnnSelectedNode] != "":
			// The scheduler considers no other node, and that is not Berth's to change.
			selected := api.OnlyOn(claim.Annotations[helpers.AnnSelectedNode])
			g.ties = append(
				g.ties,
				placement.Tie{Owner: "claim " + name + ", which has its node already,", Affinity: selected},
			)
		}
	}
	// A proposal goes on the first claim. On one that several pods wait for, it would hold up the others.
	waiting := func(o *policy.Order) int { return len(c.pods.Find(byClaim(o.Spec.Claim))) }
	slices.SortStableFunc(g.orders, func(a, b *policy.Order) int { return cmp.Compare(waiting(a), waiting(b)) })
	return g, nil
}

// affinityOfClaim returns the affinity of the PV that the claim "namespace/name" has or is about to be bound to, or
// nil. The claim is nil if it is not in the cache, as most bound ones are not.
func (c *controller) affinityOfClaim(key string, claim *corev1.PersistentVolumeClaim) *corev1.VolumeNodeAffinity {
	for _, pv := range c.affinities.Find(byClaim(key)) {
		if claim != nil && pv.claimUID == claim.UID || claim == nil && pv.bound {
			return pv.affinity
		}
	}
	return nil
}

// agreed reports whether all of the group's claims have the same selected node.
func (g *group) agreed() bool {
	return !slices.ContainsFunc(g.orders, func(o *policy.Order) bool {
		return selectedNode(o) != selectedNode(g.orders[0])
	})
}

// confirmed reports whether the scheduler has chosen one node for all of the group's claims. Berth selects a node on
// only one claim of a group, so it is the scheduler that has done so on any other.
func (g *group) confirmed() bool {
	return g.agreed() && slices.ContainsFunc(g.orders, func(o *policy.Order) bool { return !isProposal(o) })
}

// isProposal reports whether it is Berth that has selected a claim's node.
func isProposal(o *policy.Order) bool {
	return selectedNode(o) != "" && o.Claim.Annotations[objects.ProposedNodeKey] == selectedNode(o)
}

func (g *group) specs() []volume.Spec {
	specs := make([]volume.Spec, len(g.orders))
	for i, o := range g.orders {
		specs[i] = o.Spec
	}
	return specs
}

func (g *group) request() placement.Request {
	return placement.Request{Pod: g.pod, Volumes: g.specs(), Ties: g.ties}
}

// place decides whether an order's volume may be made on a node now. If so, the space for its whole group is promised.
// If not, it has done what is needed for the group to be placed elsewhere, or has said what the claim waits for.
func (c *controller) place(ctx context.Context, o *policy.Order, node string) (placed bool, err error) {
	if selectedNode(o) == "" { // No scheduler has a say in the claim's node.
		c.promise(node, o.Spec)
		return true, nil
	}
	g, err := c.groupOf(ctx, o)
	if err != nil {
		return false, err
	}
	if !g.confirmed() {
		return false, c.awaitScheduler(ctx, g, o)
	}
	isRefused := func(sibling *policy.Order) bool {
		_, refusal := c.checkOrder(sibling, node)
		return refusal != nil
	}
	if i := slices.IndexFunc(g.orders, isRefused); i >= 0 {
		c.explainWaitForSibling(g, o, g.orders[i])
		return false, nil
	}
	if object := c.nodes.Get(node); object != nil {
		err = g.request().CheckTies(object)
	}
	if err == nil {
		err = c.reserve(node, g.specs(), len(g.orders) > 1)
	}
	if err != nil {
		return false, c.relocate(ctx, g, node, err)
	}
	if isProposal(o) { // The change to the claim queues it again.
		unmark := func(annotations map[string]string) { delete(annotations, objects.ProposedNodeKey) }
		return false, c.annotate(ctx, o, unmark)
	}
	return true, nil
}

func (c *controller) explainWaitForSibling(g *group, o, sibling *policy.Order) {
	c.events.Eventf(o.Claim, corev1.EventTypeNormal, objects.ReasonWorking,
		"it waits for claim %s, since the claims of pod %s get their volumes together or not at all",
		sibling.Claim.Name, g.pod.Name)
	c.volumeQueue.AddAfter(policy.NewPVName(o.Claim), repeatEventAfter)
}
