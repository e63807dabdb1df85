package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// grow has an agent grow a claim's volume and its filesystem, so that nobody waits for kubelet to notice. Only the
// filesystem of a shared volume that no node has is left to kubelet. The PV and the claim may be nil.
func (c *controller) grow(
	ctx context.Context, name string, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim,
) error {
	assignments := c.assignmentsFor(name, berthv1.Grow)
	if pv == nil || !objects.IsBerthCSI(pv) || claim == nil || !policy.Cluster.NeedsGrowth(claim) {
		return c.unassign(ctx, assignments...)
	}
	if c.moves.IsSealed(handleID(pv)) { // It grows on whichever node has it afterwards.
		return c.unassign(ctx, assignments...)
	}
	if len(assignments) == 0 {
		if kubeletsTurn, err := c.isLeftToKubelet(ctx, pv, claim); kubeletsTurn || err != nil {
			return err
		}
		return c.beginGrowth(ctx, pv, claim)
	}
	switch a, size := assignments[0], objects.Request(claim); {
	case len(assignments) > 1:
		return c.unassign(ctx, assignments[1:]...)
	case c.shouldReassign(a), !a.Spec.Volume.Shared && !c.mayBeOn(pv, a.Spec.Node):
		return c.unassign(ctx, a)
	case a.Spec.Volume.GrowTo != size:
		return c.reassign(ctx, a, func(s *berthv1.Spec) { s.Volume.GrowTo = size })
	}
	return c.followGrowth(ctx, assignments[0], pv, claim)
}

// isLeftToKubelet reports whether a volume has the size that its claim asks for, and only its filesystem has not.
func (c *controller) isLeftToKubelet(
	ctx context.Context, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim,
) (bool, error) {
	switch claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] {
	case corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress,
		corev1.PersistentVolumeClaimNodeResizeInfeasible:
	default:
		return false, nil
	}
	hasSize := func(pv *corev1.PersistentVolume) bool {
		return pv.Spec.Capacity.Storage().Value() >= objects.Request(claim)
	}
	if hasSize(pv) {
		return true, nil
	}
	// The cache may show the claim's new state before it shows the PV's new capacity.
	now, err := api.Fetch(ctx, c.client.Core.PersistentVolumes(), pv.Name)
	return now != nil && hasSize(now), err
}

func (c *controller) beginGrowth(
	ctx context.Context,
	pv *corev1.PersistentVolume,
	claim *corev1.PersistentVolumeClaim,
) error {
	v, err := api.VolumeOf(pv)
	if err != nil {
		return err
	}
	growth := policy.GrowthOf(claim)
	v.Size, v.GrowTo = growth.From, growth.To
	node, err := c.nodeUsing(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return err
	}
	if node == "" {
		if node, err = c.nodeFor(pv, v); err != nil {
			c.warn(claim, objects.ReasonResizeFailed, "%v", err)
			return nil
		}
	}
	// The claim must not say that it grows while its agent cannot be asked.
	assignment := api.NewAssignment(berthv1.Grow, v, node)
	if err := berthv1.CheckFeatures(c.report(node), node, assignment.Spec.RequiredFeatures()); err != nil {
		return c.explainMissingFeature(err, pv.Name, claim, objects.ReasonResizeFailed)
	}
	// The cache may show the end of the last assignment before it shows the answer that was written to the claim.
	if current, err := api.IsCurrent(ctx, c.client.Core.PersistentVolumeClaims(claim.Namespace), claim); !current {
		return err
	}
	if err := c.showResize(ctx, claim, resizeBegun(node, growth.To)); err != nil {
		return err
	}
	return c.assign(ctx, assignment)
}

// followGrowth shows an agent's answer on the PV and the claim.
func (c *controller) followGrowth(
	ctx context.Context, a *berthv1.Assignment, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim,
) error {
	switch a.Outcome() {
	case berthv1.Done:
		if err := c.raiseCapacity(ctx, pv, a.Status.Capacity); err != nil {
			return err
		}
		return c.showResize(ctx, claim, resizeDone(a.Status.Capacity))
	case berthv1.Deferred:
		if err := c.raiseCapacity(ctx, pv, objects.Request(claim)); err != nil {
			return err
		}
		leftToKubelet := resizePending(corev1.PersistentVolumeClaimNodeResizePending, a)
		if err := c.showResize(ctx, claim, leftToKubelet); err != nil {
			return err
		}
		return c.unassign(ctx, a)
	case berthv1.Waiting:
		return c.showResize(ctx, claim, resizePending(corev1.PersistentVolumeClaimControllerResizeInProgress, a))
	case berthv1.Failed, berthv1.NoSpace:
		c.explain(a, claim, objects.ReasonResizeFailed)
		return c.showResize(ctx, claim, resizeFailure(a))
	default:
		c.explain(a, claim, objects.ReasonResizeFailed)
		return nil
	}
}

func (c *controller) raiseCapacity(ctx context.Context, pv *corev1.PersistentVolume, size int64) error {
	return c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { policy.RaiseCapacity(pv, size) })
}
