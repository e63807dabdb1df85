package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/moves"
	"github.com/berth-storage/berth/internal/kube/snapshots"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds the snapshot or the volume from which a claim is to be filled.
//
// Such a volume is made on the node that the scheduler has selected. If its source is on another, a copy of that is
// lent to this node first.

func hasSource(o *policy.Order) bool { return o.From.Kind != objects.NoSource }

// A source is a snapshot or a volume, with the node that has it.
type source struct {
	volume.Source
	node string
}

// findSource returns the source of an order, or says what that waits for.
func (c *controller) findSource(o *policy.Order) (found source, err error) {
	namespace := o.Claim.Namespace
	switch {
	case o.From.Namespace != "" && o.From.Namespace != namespace:
		return found, fmt.Errorf("its source is in namespace %s, and must be in the claim's own", o.From.Namespace)
	case o.From.Kind == objects.FromClaim:
		found, err = c.findVolumeOf(namespace + "/" + o.From.Name)
	default:
		var h snapshots.Handle
		h, err = c.snapshots.Locate(namespace, o.From.Name)
		found = source{volume.Source{Snapshot: h.ID}, h.Node}
	}
	if err != nil {
		return found, fmt.Errorf("its source, %s %s, cannot be used now: %w", o.From.Kind, o.From.Name, err)
	}
	return found, nil
}

// findVolumeOf returns the volume of the claim "namespace/name".
func (c *controller) findVolumeOf(claim string) (source, error) {
	for _, pv := range c.pvs.Find(byClaim(claim)) {
		if pv.Status.Phase == corev1.VolumeBound {
			node, err := c.nodeWithPool(pv)
			return source{volume.Source{Volume: handleID(pv)}, node}, err
		}
	}
	if waiting := c.claims.Get(claim); waiting != nil && waiting.Spec.VolumeName == "" {
		return source{}, fmt.Errorf("it has no volume yet; `kubectl berth why pvc/%s` says why", waiting.Name)
	}
	return source{}, fmt.Errorf("it does not exist, or its volume is not of the driver %s", volume.CSIDriver)
}

// nodeWithPool returns the node in whose pools a PV's volume is.
func (c *controller) nodeWithPool(pv *corev1.PersistentVolume) (string, error) {
	v, err := api.VolumeOf(pv)
	if err != nil {
		return "", err
	}
	node, err := c.nodeFor(pv, v)
	if err == nil && v.Shared {
		err = fmt.Errorf("volume %s is of the driver %s, and on a cluster only bounded volumes have snapshots and "+
			"clones", pv.Name, v.Driver)
	}
	return node, err
}

// nodeWithSnapshot returns the node that has a snapshot now. That is the one in its handle, unless it has been moved.
func (c *controller) nodeWithSnapshot(h snapshots.Handle) string {
	var nodes []string
	for _, report := range c.assignments.Find(bySnapshot(h.ID)) {
		nodes = append(nodes, report.Spec.Node)
	}
	if len(nodes) == 0 || slices.Contains(nodes, h.Node) {
		return h.Node
	}
	return slices.Min(nodes)
}

// beginRestoring is beginProvisioning for an order that has a source.
func (c *controller) beginRestoring(ctx context.Context, o *policy.Order) error {
	pvName := policy.NewPVName(o.Claim)
	found, err := c.findSource(o)
	if err == nil && c.nodes.Get(found.node) == nil {
		err = fmt.Errorf("its source is on node %s, which does not exist", found.node)
	}
	if err != nil {
		// A source that was created together with the claim gets a moment to become ready.
		if early := time.Until(o.Claim.CreationTimestamp.Add(agentStartup)); early > 0 {
			c.volumeQueue.AddAfter(pvName, early)
		} else {
			c.warn(o.Claim, objects.ReasonProvisioningFailed, "%v", err)
			c.volumeQueue.AddAfter(pvName, repeatEventAfter)
		}
		return nil
	}
	node := c.nodeForOrder(o)
	switch {
	case node == "":
		return nil
	case selectedNode(o) == "" && c.suitsCopy(o, found.node):
		node = found.node
	case selectedNode(o) == "":
		node = cmp.Or(c.moves.Borrower(o.Claim), node)
	}
	if found.Volume != "" { // For a moment, the PV of an earlier claim of that name is still marked as bound.
		original, err := api.Fetch(ctx, c.client.Core.PersistentVolumeClaims(o.Claim.Namespace), o.From.Name)
		if original == nil {
			return err
		}
		pv := c.pvs.Get(original.Spec.VolumeName)
		if pv == nil || !objects.IsBerthCSI(pv) || handleID(pv) != found.Volume {
			return nil // A change to either PV queues the claim again.
		}
	}
	if _, err := c.room(node, o.Spec); err != nil {
		return c.leaveFullNode(ctx, o, err)
	}
	if node != found.node && selectedNode(o) != "" && !c.fitsWithLoan(o, node) && c.suitsCopy(o, found.node) {
		c.events.Eventf(o.Claim, corev1.EventTypeNormal, objects.ReasonWorking,
			"node %s has no room for both the volume and a copy of its source, so the scheduler is asked to use "+
				"node %s, which has that source", node, found.node)
		selectSource := func(annotations map[string]string) { annotations[helpers.AnnSelectedNode] = found.node }
		return c.annotate(ctx, o, selectSource)
	}
	o.Spec.Source = found.Source
	return c.provisionOn(ctx, o, node, found.node)
}

// fitsWithLoan reports whether a node has room for an order's volume, and for a source that may be as large.
func (c *controller) fitsWithLoan(o *policy.Order, node string) bool {
	loan := o.Spec
	loan.ID += "-source"
	return c.storageOf(node, o.Spec).CheckFit([]volume.Spec{o.Spec, loan}) == nil
}

// suitsCopy reports whether an order's volume could be made on the node of its source, and no loan has begun.
func (c *controller) suitsCopy(o *policy.Order, name string) bool {
	node := c.nodes.Get(name)
	room, err := c.room(name, o.Spec)
	return node != nil && !node.Spec.Unschedulable && api.Allows(o.Class.Topology, node) && err == nil &&
		room >= o.Spec.Size && c.moves.Borrower(o.Claim) == ""
}

// borrowSource gives an order the copy of its source that is on a node. It reports whether that copy is there yet.
func (c *controller) borrowSource(ctx context.Context, o *policy.Order, node, from string) (bool, error) {
	loan := moves.Loan{Claim: o.Claim, Source: o.Spec.Source, From: from, To: node, Pool: pool.NameFor(o.Spec)}
	switch err := c.moves.Borrow(ctx, loan); {
	case err == nil:
		o.Spec.Source = volume.Source{Snapshot: moves.LentSnapshot(o.Claim, node)}
		return true, nil
	case errors.Is(err, moves.ErrUnderWay):
		c.events.Event(o.Claim, corev1.EventTypeNormal, objects.ReasonWorking, err.Error())
	case errors.Is(err, volume.ErrNoSpace) && selectedNode(o) != "":
		return false, c.leaveFullNode(ctx, o, err)
	default:
		c.warn(o.Claim, objects.ReasonProvisioningFailed, "%v", err)
	}
	c.volumeQueue.AddAfter(policy.NewPVName(o.Claim), patience)
	return false, nil
}

// awaitsVolume reports whether a claim still waits for a volume, and may get that on a node.
func (c *controller) awaitsVolume(ref berthv1.Requester, node string) bool {
	claim := c.claims.Get(ref.Namespace + "/" + ref.Name)
	o, _ := c.orderOf(claim) // A claim that has no order waits for nothing from Berth.
	if o == nil || claim.UID != ref.UID || c.pvs.Get(pvNameOf(claim)) != nil || c.nodes.Get(node) == nil {
		return false
	}
	return selectedNode(o) == node || !o.Class.WaitsForPod
}

// stillRestores is stillServes for an order that has a source. A copy that has been made no longer needs that source.
func (c *controller) stillRestores(a *berthv1.Assignment, o *policy.Order) bool {
	found, err := c.findSource(o)
	assigned := source{api.SpecFromV1(a.Spec.Volume.VolumeSpec).Source, a.Spec.Node}
	isLent := assigned.Snapshot == moves.LentSnapshot(o.Claim, a.Spec.Node)
	return a.Spec.Task == berthv1.Restore && (a.Outcome() == berthv1.Done || err != nil || found == assigned || isLent)
}

// queueClaimsWithSource queues the claims that wait for a copy, and those that wait with them.
func (c *controller) queueClaimsWithSource() {
	for _, claim := range c.claims.Find(withSource) {
		c.volumeQueue.Add(pvNameOf(claim))
		c.queueSiblings(claim.Namespace + "/" + claim.Name)
	}
}
