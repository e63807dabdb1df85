package controller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
)

// checkNode explains a claim whose volume is on a node that no longer exists. If
// the operator wants that, it later deletes the claim, so that a StatefulSet can
// start afresh elsewhere. The PV is retained, since the node may yet return.
func (c *controller) checkNode(ctx context.Context, pv *corev1.PersistentVolume) (err error) {
	node, pvs := pv.Annotations[objects.NodeKey], c.client.Core.PersistentVolumes()
	hasClaim := pv.Status.Phase == corev1.VolumeBound && pv.Spec.ClaimRef != nil
	mismatch := c.checkAnnotatedNode(pv)
	if mismatch != nil && hasClaim {
		c.warn(pv.Spec.ClaimRef, "NodeMismatch", "%v", mismatch)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
	}
	nodeIsGone := node != "" && c.nodes.Get(node) == nil && mismatch == nil
	if !nodeIsGone || !hasClaim {
		if pv.Annotations[objects.NodeGoneKey] != "" && !nodeIsGone {
			_, err = api.Patch(
				ctx,
				pvs,
				pv,
				func(pv *corev1.PersistentVolume) { delete(pv.Annotations, objects.NodeGoneKey) },
			)
		}
		return err
	}
	since, unset := time.Parse(time.RFC3339, pv.Annotations[objects.NodeGoneKey])
	if unset != nil {
		_, err = api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) {
			pv.Annotations[objects.NodeGoneKey] = time.Now().UTC().Format(time.RFC3339)
		})
		return err
	}
	claim, due := pv.Spec.ClaimRef, since.Add(c.ReleaseAfter)
	if c.ReleaseAfter == 0 || time.Now().Before(due) {
		next, then := repeatEventAfter, "or delete the claim to start afresh without its data"
		if c.ReleaseAfter > 0 {
			next, then = min(next, time.Until(due)), "or else the claim is deleted at "+due.Format(time.RFC3339)
		}
		c.warn(
			claim,
			"NodeGone",
			"its data is on node %s, which has not existed since %s; bring that node back, %s",
			node,
			since.Format(time.RFC3339),
			then,
		)
		c.volumeQueue.AddAfter(pv.Name, next)
		return nil
	}
	if back, err := api.Fetch(ctx, c.client.Core.Nodes(), node); back != nil || err != nil {
		return err
	}
	// The cache may show the PV as it was before it was corrected.
	if now, err := api.Fetch(ctx, pvs, pv.Name); now == nil || now.ResourceVersion != pv.ResourceVersion {
		return err
	}
	// A pod that was started before a label or the PV changed may still have the data.
	if user, err := c.userOf(ctx, claim.Namespace, claim.Name); err != nil {
		return err
	} else if user != "" {
		c.warn(claim, "NodeGone", "its PersistentVolume names node %s, which does not exist, "+
			"but a pod runs with it on node %s; the claim is not deleted while that pod runs", node, user)
		c.volumeQueue.AddAfter(pv.Name, time.Minute)
		return nil
	}
	if _, err := api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}); err != nil {
		return err
	}
	c.warn(
		claim,
		"Released",
		"node %s has not existed since %s, so the claim is deleted; PersistentVolume %s is retained",
		node,
		since.Format(time.RFC3339),
		pv.Name,
	)
	return api.IgnoreNotFound(
		c.client.Core.PersistentVolumeClaims(claim.Namespace).
			Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID}}),
	)
}
