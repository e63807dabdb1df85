package controller

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file steers a pod to a node on which its claims fit together.
//
// Left alone, the scheduler would choose the same node again, since each claim fits there by itself. But it considers
// only the node that is selected on one of a pod's claims. So Berth proposes a node on the first claim, and clears the
// others. If the pod may run there by all of the scheduler's rules, the scheduler selects that node on the others too.
// If it does not do so in time, the next node is proposed. No volume is made before the scheduler has agreed.

// offerLifetime is how long the scheduler has to accept a node. It is more than the scheduler's longest backoff.
const offerLifetime = 15 * time.Second

// An offer is the node that a pod's claims wait for the scheduler to accept.
type offer struct {
	node  string
	since time.Time
	// tried has the nodes that have failed in this round.
	tried []string
}

// offers has the offer of each pod. If it is lost in a restart, some nodes are merely tried again.
type offers struct {
	mu    sync.Mutex
	byPod map[types.UID]*offer
}

func (o *offers) with(pod types.UID, f func(*offer)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byPod == nil {
		o.byPod = map[types.UID]*offer{}
	}
	if o.byPod[pod] == nil {
		o.byPod[pod] = &offer{}
	}
	f(o.byPod[pod])
}

func (o *offers) forget(pod types.UID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byPod, pod)
}

// timeLeft returns how much longer a node is on offer to a pod. The time runs from the first call for that node.
func (o *offers) timeLeft(pod types.UID, node string) (left time.Duration) {
	o.with(pod, func(current *offer) {
		if current.node != node {
			current.node, current.since = node, time.Now()
		}
		left = offerLifetime - time.Since(current.since)
	})
	return left
}

// next notes that a node has failed a pod, and returns the first of the candidates that has not. Once all have failed,
// a new round begins.
func (o *offers) next(pod types.UID, failed string, candidates []string) (node string) {
	o.with(pod, func(current *offer) {
		if !slices.Contains(current.tried, failed) {
			current.tried = append(current.tried, failed)
		}
		i := slices.IndexFunc(candidates, func(name string) bool { return !slices.Contains(current.tried, name) })
		if i < 0 {
			i, current.tried = 0, []string{failed}
		}
		node = candidates[i]
	})
	return node
}

// awaitScheduler looks after a group for which the scheduler has not confirmed a node. The order is one of the group's,
// and has a selected node.
func (c *controller) awaitScheduler(ctx context.Context, g *group, o *policy.Order) error {
	if len(g.orders) == 1 { // Its pod or its siblings have gone, so nothing could confirm the proposal.
		return c.clearNode(ctx, o)
	}
	if i := slices.IndexFunc(g.orders, isProposal); i >= 0 && selectedNode(o) != selectedNode(g.orders[i]) {
		return c.clearNode(ctx, o) // The proposal was interrupted.
	}
	if first := slices.IndexFunc(g.orders, hasSelectedNode); g.orders[first] != o { // One claim acts for the group.
		return nil
	}
	node := selectedNode(o)
	if err := c.checkCandidate(g, node); err != nil {
		return c.relocate(ctx, g, node, err)
	}
	if left := c.offers.timeLeft(g.pod.UID, node); left > 0 {
		c.volumeQueue.AddAfter(policy.NewPVName(o.Claim), left)
		return nil
	}
	candidates, _ := c.candidates(g)                       // If there is none any more, relocate says why.
	isMakingRoom := g.pod.Status.NominatedNodeName == node // The scheduler is preempting other pods there.
	hasRival := slices.ContainsFunc(g.orders, func(other *policy.Order) bool {
		return hasSelectedNode(other) && selectedNode(other) != node
	})
	switch {
	case hasRival:
		return c.propose(ctx, g, node, errors.New("they had different nodes"))
	case isMakingRoom || len(candidates) == 1:
		c.tellGroup(g, corev1.EventTypeNormal, objects.ReasonWorking,
			"the claims of pod %s fit together on node %s, and wait for the scheduler to put the pod there",
			g.pod.Name, node)
		c.volumeQueue.AddAfter(policy.NewPVName(o.Claim), repeatEventAfter)
		return nil
	}
	return c.relocate(ctx, g, node, errors.New("the scheduler has not accepted node "+node))
}

func hasSelectedNode(o *policy.Order) bool { return selectedNode(o) != "" }

// checkCandidate fails unless a group fits on a node, and its pod may run there.
func (c *controller) checkCandidate(g *group, name string) error {
	node, request := c.nodes.Get(name), g.request()
	if node == nil {
		return errors.New("node " + name + " no longer exists")
	}
	_, err := request.Candidates([]placement.Node{{Object: node, Storage: c.storageOf(name, request.Volumes...)}})
	return err
}

// candidates returns the nodes on which a group fits and its pod may run, the best first, or why there is none.
func (c *controller) candidates(g *group) ([]string, error) {
	request := g.request()
	var nodes []placement.Node
	for _, node := range c.nodes.All() {
		nodes = append(nodes, placement.Node{Object: node, Storage: c.storageOf(node.Name, request.Volumes...)})
	}
	return request.Candidates(nodes)
}

// leaveFullNode moves an order's group on from the selected node, which cannot make that order's volume.
func (c *controller) leaveFullNode(ctx context.Context, o *policy.Order, why error) error {
	g, err := c.groupOf(ctx, o)
	if err != nil {
		return err
	}
	return c.relocate(ctx, g, selectedNode(o), why)
}

// relocate takes a group off a node. The volumes that were made for it there have no PVs, and are deleted in turn.
func (c *controller) relocate(ctx context.Context, g *group, from string, why error) error {
	const failed = objects.ReasonProvisioningFailed
	c.promises.drop(from, func(id volume.ID) bool {
		return slices.ContainsFunc(g.orders, func(o *policy.Order) bool { return o.Spec.ID == id })
	})
	if len(g.orders) == 1 { // The scheduler can judge one claim by itself.
		c.tellGroup(g, corev1.EventTypeWarning, failed, "%v; the pod is scheduled anew", why)
		return c.handBack(ctx, g.orders)
	}
	candidates, none := c.candidates(g)
	if candidates = slices.DeleteFunc(candidates, func(name string) bool { return name == from }); len(candidates) > 0 {
		return c.propose(ctx, g, c.offers.next(g.pod.UID, from, candidates), why)
	}
	c.offers.forget(g.pod.UID)
	if none != nil {
		why = none
	}
	c.tellGroup(g, corev1.EventTypeWarning, failed, "no node has room for the %d claims of pod %s together, "+
		"among the nodes that may run it: %v; free some space, add a node or ask for less",
		len(g.orders), g.pod.Name, why)
	return c.handBack(ctx, g.orders)
}

// propose narrows the scheduler's choice for a group's pod to one node.
func (c *controller) propose(ctx context.Context, g *group, node string, why error) error {
	// The proposal is written first. Otherwise the scheduler could fill in the old node again on a claim just cleared.
	if err := c.annotate(ctx, g.orders[0], func(annotations map[string]string) {
		annotations[helpers.AnnSelectedNode], annotations[objects.ProposedNodeKey] = node, node
	}); err != nil {
		return err
	}
	c.offers.with(g.pod.UID, func(current *offer) { current.node, current.since = node, time.Now() })
	slog.Info("proposing a node", "pod", g.pod.Namespace+"/"+g.pod.Name, "node", node, "reason", why)
	c.tellGroup(g, corev1.EventTypeNormal, objects.ReasonWorking, "the claims of pod %s need one node, and %v; "+
		"the scheduler is asked to use node %s", g.pod.Name, why, node)
	return c.handBack(ctx, g.orders[1:])
}

func (c *controller) tellGroup(g *group, eventType, reason, format string, args ...any) {
	for _, o := range g.orders {
		c.events.Eventf(o.Claim, eventType, reason, format, args...)
	}
}

// handBack has the scheduler choose a node for the claims again.
func (c *controller) handBack(ctx context.Context, orders []*policy.Order) error {
	var errs []error
	for _, o := range orders {
		errs = append(errs, c.clearNode(ctx, o))
	}
	return errors.Join(errs...)
}

func (c *controller) clearNode(ctx context.Context, o *policy.Order) error {
	return c.annotate(ctx, o, func(annotations map[string]string) {
		delete(annotations, helpers.AnnSelectedNode)
		delete(annotations, objects.ProposedNodeKey)
	})
}

// annotate changes the annotations of an order's claim, on condition that the claim is still as it was read.
func (c *controller) annotate(ctx context.Context, o *policy.Order, change func(map[string]string)) error {
	claims := c.client.Core.PersistentVolumeClaims(o.Claim.Namespace)
	_, err := api.Patch(ctx, claims, o.Claim, func(claim *corev1.PersistentVolumeClaim) {
		if claim.Annotations == nil {
			claim.Annotations = map[string]string{}
		}
		change(claim.Annotations)
	})
	return api.IgnoreNotFound(err)
}
