package controller

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
)

// This file looks after the claims whose volume is on a node that no longer exists.

// checkNode keeps the annotation current that says since when a PV's node is missing, and explains that on the claim.
func (c *controller) checkNode(ctx context.Context, pv *corev1.PersistentVolume) error {
	node := pv.Annotations[objects.NodeKey]
	hasClaim := pv.Status.Phase == corev1.VolumeBound && pv.Spec.ClaimRef != nil
	mismatch := c.checkAnnotatedNode(pv)
	if mismatch != nil && hasClaim {
		c.warn(pv.Spec.ClaimRef, "NodeMismatch", "%v", mismatch)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
	}
	nodeIsGone := node != "" && c.nodes.Get(node) == nil && mismatch == nil
	mark := pv.Annotations[objects.NodeGoneKey]
	since, parseErr := time.Parse(time.RFC3339, mark)
	switch {
	case !nodeIsGone && mark != "":
		return c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { delete(pv.Annotations, objects.NodeGoneKey) })
	case !nodeIsGone || !hasClaim:
		return nil
	case parseErr != nil: // The PV has no mark yet.
		now := time.Now().UTC().Format(time.RFC3339)
		return c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { pv.Annotations[objects.NodeGoneKey] = now })
	}
	due := since.Add(c.ReleaseAfter)
	if objects.IsBerthCSI(pv) && c.moves.IsMoving(handleID(pv)) { // The move may have the last copy, and says so.
		c.volumeQueue.AddAfter(pv.Name, time.Minute)
		return nil
	}
	if c.ReleaseAfter > 0 && !time.Now().Before(due) {
		return c.releaseLostClaim(ctx, pv, since)
	}
	next, otherwise := repeatEventAfter, "or delete the claim to start afresh without its data"
	if c.ReleaseAfter > 0 {
		next, otherwise = min(next, time.Until(due)), "or else the claim is deleted at "+due.Format(time.RFC3339)
	}
	c.warn(pv.Spec.ClaimRef, objects.ReasonNodeGone, "its data is on node %s, which has not existed since %s; "+
		"bring that node back, %s", node, since.Format(time.RFC3339), otherwise)
	c.volumeQueue.AddAfter(pv.Name, next)
	return nil
}

// releaseLostClaim deletes a claim whose node has been missing for too long, so that a StatefulSet can start afresh
// elsewhere. The PV is retained, since the node may yet return.
func (c *controller) releaseLostClaim(ctx context.Context, pv *corev1.PersistentVolume, since time.Time) error {
	node, claim := pv.Annotations[objects.NodeKey], pv.Spec.ClaimRef
	if back, err := api.Fetch(ctx, c.client.Core.Nodes(), node); back != nil || err != nil {
		return err
	}
	// The cache may show the PV as it was before somebody corrected its node.
	if current, err := api.IsCurrent(ctx, c.client.Core.PersistentVolumes(), pv); !current {
		return err
	}
	// A pod that was started before a label or the PV changed may still have the data.
	if user, err := c.nodeUsing(ctx, claim.Namespace, claim.Name); err != nil {
		return err
	} else if user != "" {
		c.warn(claim, objects.ReasonNodeGone, "its PersistentVolume names node %s, which does not exist, "+
			"but a pod runs with it on node %s; the claim is not deleted while that pod runs", node, user)
		c.volumeQueue.AddAfter(pv.Name, time.Minute)
		return nil
	}
	if err := c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}); err != nil {
		return err
	}
	reason := fmt.Sprintf("node %s has not existed since %s", node, since.Format(time.RFC3339))
	slog.Info("deleting a claim", "claim", claim.Namespace+"/"+claim.Name, "pv", pv.Name, "reason", reason)
	c.warn(claim, "Released", "%s, so the claim is deleted; PersistentVolume %s is retained", reason, pv.Name)
	onlyThisOne := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID}}
	claims := c.client.Core.PersistentVolumeClaims(claim.Namespace)
	return api.IgnoreNotFound(claims.Delete(ctx, claim.Name, onlyThisOne))
}
