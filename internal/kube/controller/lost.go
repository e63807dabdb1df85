package controller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
)

// checkNode explains a claim whose volume is on a node that no longer exists. If
// the operator wants that, it later deletes the claim, so that a StatefulSet can
// start afresh elsewhere. The PV is retained, since the node may yet return.
func (c *controller) checkNode(ctx context.Context, pv *corev1.PersistentVolume) (err error) {
	node, pvs := pv.Annotations[api.NodeKey], c.client.Core.PersistentVolumes()
	if node == "" || c.nodes.Get(node) != nil || pv.Status.Phase != corev1.VolumeBound || pv.Spec.ClaimRef == nil {
		if pv.Annotations[api.NodeGoneKey] != "" && c.nodes.Get(node) != nil {
			_, err = api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) { delete(pv.Annotations, api.NodeGoneKey) })
		}
		return err
	}
	since, unset := time.Parse(time.RFC3339, pv.Annotations[api.NodeGoneKey])
	if unset != nil {
		_, err = api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) {
			pv.Annotations[api.NodeGoneKey] = time.Now().UTC().Format(time.RFC3339)
		})
		return err
	}
	claim, due := pv.Spec.ClaimRef, since.Add(c.ReleaseAfter)
	if c.ReleaseAfter == 0 || time.Now().Before(due) {
		next, then := 10*time.Minute, "or delete the claim to start afresh without its data"
		if c.ReleaseAfter > 0 {
			next, then = min(next, time.Until(due)), "or else the claim is deleted at "+due.Format(time.RFC3339)
		}
		c.warn(claim, "NodeGone", "its data is on node %s, which has not existed since %s; bring that node back, %s", node, since.Format(time.RFC3339), then)
		c.volumeQueue.AddAfter(pv.Name, next)
		return nil
	}
	if back, err := api.Fetch(ctx, c.client.Core.Nodes(), node); back != nil || err != nil {
		return err
	}
	if _, err := api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}); err != nil {
		return err
	}
	c.warn(claim, "Released", "node %s has not existed since %s, so the claim is deleted; PersistentVolume %s is retained", node, since.Format(time.RFC3339), pv.Name)
	return api.IgnoreNotFound(c.client.Core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID}}))
}
