package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file follows a released PV until it is gone. The assignment that erases its data is made in erase.go.

// reclaim has the volume of a released PV deleted or wiped, and then deletes the PV. For any other PV it makes sure
// that no assignment erases its data.
func (c *controller) reclaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	mustReclaim := policy.Cluster.MustReclaim(pv)
	var doubt error
	if mustReclaim {
		doubt = c.checkErasable(pv)
	}
	erasure, unwanted := c.erasuresOf(pv, mustReclaim && doubt == nil)
	if len(unwanted) > 0 {
		return c.unassign(ctx, unwanted...)
	}
	node := pv.Annotations[objects.NodeKey]
	// The user has deleted the PV of a node that no longer exists, and so has given up on erasing its data.
	givenUp := pv.DeletionTimestamp != nil && node != "" && c.nodes.Get(node) == nil
	switch {
	case len(c.assignmentsFor(pv.Name, berthv1.Provision, berthv1.Restore)) > 0:
		return nil
	case objects.IsBerthCSI(pv) && c.moves.IsMoving(handleID(pv)): // The move is undone or finished first.
		return nil
	case !mustReclaim:
		return c.allowDeletion(ctx, pv)
	case doubt != nil:
		c.warn(pv, objects.ReasonFailedDelete, "%v", doubt)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
		return nil
	case erasure == nil:
		return c.beginErasure(ctx, pv)
	case erasure.Outcome() == berthv1.Done:
		slog.Info("deleting a PV", "pv", pv.Name, "reason", policy.ReclaimedReason)
		return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
	case givenUp:
		slog.Info("letting a PV go with its data unerased", "pv", pv.Name, "reason", "its node no longer exists")
		return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
	case c.shouldReassign(erasure):
		return c.unassign(ctx, erasure)
	}
	c.explain(erasure, pv, objects.ReasonFailedDelete)
	if erasure.Spec.Task == berthv1.Wipe && erasure.Outcome() != berthv1.Working {
		return c.updateWipe(ctx, erasure, pv)
	}
	return nil
}

// erasuresOf sorts the assignments that would erase a PV's volume into the one that this PV has asked for, which may
// be nil, and those that must be withdrawn.
func (c *controller) erasuresOf(
	pv *corev1.PersistentVolume, mayErase bool,
) (wanted *berthv1.Assignment, unwanted []*berthv1.Assignment) {
	node := pv.Annotations[objects.NodeKey]
	source, _ := objects.FromPV(pv) // The cache has only the kinds of PV that this translates.
	for _, a := range c.assignments.Find(byID(source.ID)) {
		if a.Spec.Task != berthv1.Delete && a.Spec.Task != berthv1.Wipe {
			continue
		}
		askedBy := a.Spec.Volume.PVUID
		// Such a deletion removes a first try at provisioning, which is not this PV's data.
		undoesTryElsewhere := askedBy == "" && a.Outcome() != berthv1.Done && !c.mayBeOn(pv, a.Spec.Node)
		if isUsersDeletion(a) { // The PV may be wrong about its node, so its data must be known to be there.
			undoesTryElsewhere = undoesTryElsewhere && c.report(node).Inventory().HasVolume(source.ID) &&
				!c.isOverdue(a)
		}
		askedByThisPV := askedBy == pv.UID && (node == "" || node == a.Spec.Node)
		switch {
		case mayErase && askedByThisPV:
			wanted = a
		case !undoesTryElsewhere: // This PV owns the data now, even if an earlier PV asked for it to be erased.
			unwanted = append(unwanted, a)
		}
	}
	return wanted, unwanted
}

// checkErasable fails unless a released PV's data is certainly that PV's alone, and where the PV says that it is.
func (c *controller) checkErasable(pv *corev1.PersistentVolume) error {
	if err := policy.CheckSoleOwner(pv, c.pvsWithSameHandle(pv)); err != nil {
		return err
	}
	if err := c.checkAnnotatedNode(pv); err != nil {
		return fmt.Errorf("its data stays: %w", err)
	}
	return nil
}

// pvsWithSameHandle returns the PVs that have the handle of one of Berth's CSI PVs, including that PV itself.
func (c *controller) pvsWithSameHandle(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	if !objects.IsBerthCSI(pv) {
		return nil
	}
	return c.pvs.Find(byID(handleID(pv)))
}

// allowDeletion removes Berth's finalizer from a deleted PV whose data stays, once no claim has that PV.
func (c *controller) allowDeletion(ctx context.Context, pv *corev1.PersistentVolume) error {
	stillBound := objects.WasBound(pv) && !policy.Cluster.Released(pv)
	if pv.DeletionTimestamp == nil || !slices.Contains(pv.Finalizers, api.Finalizer) || stillBound {
		return nil
	}
	// The PV is the only evidence that its disk holds data, until the node's report lists the disk as bound.
	report := c.report(pv.Annotations[objects.NodeKey])
	agentIsUnaware := report != nil && !slices.Contains(report.Spec.Bound, pv.Name)
	if policy.Cluster.Discovered(pv) && keepsData(pv) && agentIsUnaware {
		return nil
	}
	return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
}

// cleanUpAfterPV drops the assignments of a PV that has gone. A deletion stays until it is done, so that a node that
// returns leaks nothing.
func (c *controller) cleanUpAfterPV(ctx context.Context, name string) error {
	var errs []error
	for _, a := range c.assignmentsFor(name, berthv1.Delete, berthv1.Wipe) {
		if a.Spec.Task == berthv1.Wipe || a.Outcome() == berthv1.Done || isUsersDeletion(a) && c.isOverdue(a) {
			errs = append(errs, c.unassign(ctx, a))
		} else if c.shouldReassign(a) {
			errs = append(errs, c.moveDeletion(ctx, a))
		}
	}
	return errors.Join(errs...)
}

// isUsersDeletion reports whether `kubectl berth delete` made an assignment.
func isUsersDeletion(a *berthv1.Assignment) bool { return a.Annotations[objects.RequestedByKey] != "" }

// isOverdue reports whether a user's deletion should have been withdrawn by the command that asked for it, which may
// have been killed. If it is too early to tell, the volume is queued again.
func (c *controller) isOverdue(a *berthv1.Assignment) bool {
	if early := time.Until(a.CreationTimestamp.Add(time.Minute)); early > 0 {
		c.volumeQueue.AddAfter(a.Spec.Volume.PV, early)
		return false
	}
	return a.Outcome() != berthv1.Working
}

// moveDeletion gives the deletion of a shared volume to another node.
func (c *controller) moveDeletion(ctx context.Context, a *berthv1.Assignment) error {
	node, err := c.chooseNode(volume.Spec{Driver: a.Spec.Volume.Driver}, nil)
	if err != nil {
		return err
	}
	slog.Info("assigning the deletion of a volume", "volume", a.Spec.Volume.ID, "node", node,
		"reason", "node "+a.Spec.Node+", which was to delete it, is not Ready")
	if err := c.assign(ctx, api.NewAssignment(berthv1.Delete, a.Spec.Volume, node)); err != nil {
		return err
	}
	return c.unassign(ctx, a)
}
