package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/snapshots"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds the snapshot or the volume from which a claim is to be filled.
//
// Such a volume is made on the node of its source, whichever node the scheduler has selected. The scheduler then finds
// that the new PV does not allow its choice, and puts the pod where the PV is.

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

// nodeOfSource completes an order with its source, and returns the node that is to make the volume. It returns "" if
// that is not to happen yet, and has then said why.
func (c *controller) nodeOfSource(ctx context.Context, o *policy.Order) (string, error) {
	pvName := policy.NewPVName(o.Claim)
	found, err := c.findSource(o)
	if err == nil {
		err = c.checkNodeOfSource(o, found.node)
	}
	if err != nil {
		// A source that was created together with the claim gets a moment to become ready.
		if early := time.Until(o.Claim.CreationTimestamp.Add(agentStartup)); early > 0 {
			c.volumeQueue.AddAfter(pvName, early)
		} else {
			c.warn(o.Claim, objects.ReasonProvisioningFailed, "%v", err)
			c.volumeQueue.AddAfter(pvName, repeatEventAfter)
		}
		return "", nil
	}
	if !isAskedFor(o) {
		return "", nil
	}
	if found.Volume != "" { // For a moment, the PV of an earlier claim of that name is still marked as bound.
		original, err := api.Fetch(ctx, c.client.Core.PersistentVolumeClaims(o.Claim.Namespace), o.From.Name)
		if original == nil {
			return "", err
		}
		pv := c.pvs.Get(original.Spec.VolumeName)
		if pv == nil || !objects.IsBerthCSI(pv) || handleID(pv) != found.Volume {
			return "", nil // A change to either PV queues the claim again.
		}
	}
	o.Spec.Source = found.Source
	return found.node, nil
}

func (c *controller) checkNodeOfSource(o *policy.Order, name string) (err error) {
	switch node := c.nodes.Get(name); {
	case node == nil:
		err = errors.New("that node does not exist")
	case !api.Allows(o.Class.Topology, node):
		err = fmt.Errorf("class %s does not allow that node", o.Class.Name)
	default:
		_, err = c.room(name, o.Spec)
	}
	if err != nil {
		return fmt.Errorf("it can only be made on node %s, which has its source, but %w", name, err)
	}
	return nil
}

// stillRestores is stillServes for an order that has a source. A copy that has been made no longer needs that source.
func (c *controller) stillRestores(a *berthv1.Assignment, o *policy.Order) bool {
	found, err := c.findSource(o)
	assigned := source{api.SpecFromV1(a.Spec.Volume.VolumeSpec).Source, a.Spec.Node}
	return a.Spec.Task == berthv1.Restore && (a.Outcome() == berthv1.Done || err != nil || found == assigned)
}

// queueClaimsWithSource queues the claims that wait for a copy, and those that wait with them.
func (c *controller) queueClaimsWithSource() {
	for _, claim := range c.claims.Find(withSource) {
		c.volumeQueue.Add(pvNameOf(claim))
		c.queueSiblings(claim.Namespace + "/" + claim.Name)
	}
}
