package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// This file makes the assignment that deletes or wipes the volume of a released PV.

func (c *controller) beginErasure(ctx context.Context, pv *corev1.PersistentVolume) error {
	origin := policy.OriginByPV(pv)
	erasure, refusal := policy.Cluster.Erasure(pv, origin, c.WipeClasses)
	if erasure == policy.NoErasure && refusal == nil {
		return nil
	}
	v, err := api.VolumeOf(pv)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.assignments.Find(byID(v.ID)), (*berthv1.Assignment).HoldsVolume) {
		return nil // The volume is detached first, even if another PV with this handle had it attached.
	}
	v.PVUID = pv.UID
	var assignment *berthv1.Assignment
	switch {
	case refusal != nil:
	case erasure == policy.DeleteVolume:
		assignment, refusal = c.newDeletion(pv, v)
	case origin == policy.HandWrittenDisk:
		assignment, refusal = c.newWipeOfHandWritten(pv, v)
	default:
		assignment = c.newWipeOfDiscovered(pv, v)
	}
	if refusal != nil {
		c.warn(pv, objects.ReasonFailedDelete, "%v", refusal)
	}
	if assignment == nil {
		return nil
	}
	if released, err := c.confirmReleased(ctx, pv); !released {
		return err
	}
	slog.Info("assigning the erasure of a volume", "task", assignment.Spec.Task, "pv", pv.Name,
		"node", assignment.Spec.Node, "method", v.Wipe, "reason", policy.ReclaimReason)
	return c.explainMissingFeature(c.assign(ctx, assignment), pv.Name, pv, objects.ReasonFailedDelete)
}

// confirmReleased asks the API server whether a PV is as the cache shows it, and whether its claim has really gone.
// The PV may have been bound again or set to Retain, and its phase lags for a moment after it is given to a new claim.
func (c *controller) confirmReleased(ctx context.Context, pv *corev1.PersistentVolume) (bool, error) {
	if current, err := api.IsCurrent(ctx, c.client.Core.PersistentVolumes(), pv); !current {
		return false, err
	}
	ref := pv.Spec.ClaimRef
	claim, err := api.Fetch(ctx, c.client.Core.PersistentVolumeClaims(ref.Namespace), ref.Name)
	if err != nil {
		return false, err
	}
	return claim == nil || claim.UID != ref.UID, nil
}

// newDeletion returns the assignment for a volume that Berth made.
func (c *controller) newDeletion(pv *corev1.PersistentVolume, v *berthv1.Volume) (*berthv1.Assignment, error) {
	// The PV's attributes include what the driver returned, and the driver must get the two apart.
	if madeWith := pv.Annotations[objects.OptionsKey]; madeWith != "" {
		v.VolumeContext, v.Options = v.Options, nil
		if json.Unmarshal([]byte(madeWith), &v.Options) != nil {
			return nil, fmt.Errorf("its annotation %s is damaged", objects.OptionsKey)
		}
	}
	v.Dynamic, v.MustExist = true, false
	node, err := c.nodeFor(pv, v)
	if err != nil {
		return nil, err
	}
	v.Wipe = policy.Cluster.WipeBeforeDeletion(pv, c.classOf(pv), c.isPooled(node, v.Driver))
	return api.NewAssignment(berthv1.Delete, v, node), nil
}

// newWipeOfDiscovered returns nil while the node's report still lists the disk as bound.
func (c *controller) newWipeOfDiscovered(pv *corev1.PersistentVolume, v *berthv1.Volume) *berthv1.Assignment {
	node := pv.Annotations[objects.NodeKey]
	if report := c.report(node); report != nil && slices.Contains(report.Spec.Bound, pv.Name) {
		return nil
	}
	v.Discovered, v.Drive = true, pv.Annotations[objects.DriveKey]
	return c.newWipe(pv, v, node)
}

func (c *controller) newWipeOfHandWritten(pv *corev1.PersistentVolume, v *berthv1.Volume) (*berthv1.Assignment, error) {
	node, err := c.onlyNode(pv)
	if err != nil {
		return nil, fmt.Errorf("its data stays: %w; empty it by hand and delete the PV", err)
	}
	return c.newWipe(pv, v, node), nil
}

func (c *controller) newWipe(pv *corev1.PersistentVolume, v *berthv1.Volume, node string) *berthv1.Assignment {
	v.Shared, v.Neighbours, v.Wipe = false, c.neighbours(pv, node), policy.WipeMethod(pv, c.classOf(pv))
	return api.NewAssignment(berthv1.Wipe, v, node)
}

// updateWipe tells the agent of new neighbours, and of a method that has been corrected. It drops no neighbour, since
// a PV that has gone may have been retained, or may be about to return.
func (c *controller) updateWipe(ctx context.Context, wipe *berthv1.Assignment, pv *corev1.PersistentVolume) error {
	return c.reassign(ctx, wipe, func(s *berthv1.Spec) {
		neighbours := c.neighbours(pv, s.Node)
		maps.Copy(neighbours, s.Volume.Neighbours)
		s.Volume.Neighbours = neighbours
		s.Volume.Wipe = cmp.Or(policy.WipeMethod(pv, c.classOf(pv)), s.Volume.Wipe)
	})
}

// classOf returns a PV's class, or nil.
func (c *controller) classOf(pv *corev1.PersistentVolume) *policy.Class {
	return c.classes.Get(helpers.GetPersistentVolumeClass(pv))
}

// neighbours returns the paths of the other PVs that may be on a node. A wipe must not touch them.
func (c *controller) neighbours(pv *corev1.PersistentVolume, node string) map[string]string {
	paths := map[string]string{}
	for _, other := range c.pvs.Find(localPVs) {
		if other.Name != pv.Name && (c.nodes.Get(node) == nil || c.mayBeOn(other, node)) {
			paths["persistentvolume/"+other.Name] = localPath(other)
		}
	}
	return paths
}
