package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file raises the requests of claims whose volumes grow by themselves. From there on, they grow like any other.

// retryForbiddenAfter is when a request that the API server has refused is tried again. Nothing tells the controller
// that a ResourceQuota has changed.
const retryForbiddenAfter = time.Minute

// autoGrowingOn returns the volumes of a node that grow by themselves, sorted.
func (c *controller) autoGrowingOn(node string) (ids []volume.ID) {
	for _, pv := range c.pvs.Find(node) {
		if objects.GrowsByItself(pv) {
			ids = append(ids, handleID(pv))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// autoGrow acts on what a volume's own node reports of it. It shows on the PV, and in one event, what blocks a growth.
func (c *controller) autoGrow(ctx context.Context, pv *corev1.PersistentVolume) error {
	blocked, err := c.raiseIfShort(ctx, pv)
	if err != nil || blocked == pv.Annotations[objects.AutoGrowBlockedKey] {
		return err
	}
	err = c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { objects.SetAutoGrowBlocked(pv, blocked) })
	if err == nil && blocked != "" {
		c.warn(pv.Spec.ClaimRef, objects.ReasonAutoGrowBlocked, "%s", blocked)
	}
	return err
}

// raiseIfShort raises the request of a PV's claim if its volume is running short, or else says what blocks that.
func (c *controller) raiseIfShort(ctx context.Context, pv *corev1.PersistentVolume) (blocked string, err error) {
	node := pv.Annotations[objects.NodeKey]
	report := c.report(node)
	if !objects.GrowsByItself(pv) || report == nil || report.Status.Inventory == nil {
		return "", nil
	}
	if missing := berthv1.CheckFeatures(report, node, []berthv1.Feature{berthv1.FeatureAutoGrow}); missing != nil {
		return "it does not grow by itself yet: " + missing.Error(), nil //nolint:nilerr // only an upgrade helps
	}
	shortages, id := report.Inventory().Shortages, handleID(pv)
	i := slices.IndexFunc(shortages, func(s berthv1.Shortage) bool { return s.Volume == id })
	if i < 0 {
		return "", nil
	}
	// The cache has only the claims that need work already.
	claims := c.client.Core.PersistentVolumeClaims(pv.Spec.ClaimRef.Namespace)
	claim, err := api.Fetch(ctx, claims, pv.Spec.ClaimRef.Name)
	if claim == nil || claim.UID != pv.Spec.ClaimRef.UID || claim.Status.Phase != corev1.ClaimBound {
		return "", err
	}
	e := policy.AutoGrowEvidence{Claim: claim, PV: pv, Class: c.classes.Get(pv.Spec.StorageClassName)}
	e.Fill, e.Range = api.ShortageFromV1(shortages[i])
	decision := policy.Cluster.AutoGrow(e)
	if decision.To == 0 {
		return decision.Blocked, nil
	}
	_, err = api.Patch(ctx, claims, claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = volume.Quantity(decision.To)
	})
	if apierrors.IsForbidden(err) {
		c.volumeQueue.AddAfter(pv.Name, retryForbiddenAfter)
		return forbiddenGrowth(pv, err), nil
	} else if err == nil {
		c.events.Event(claim, corev1.EventTypeNormal, objects.ReasonAutoGrow, decision.Why)
	}
	return "", err
}

// forbiddenGrowth words the API server's refusal to raise a request. The first wording stays, since each refusal names
// another size.
func forbiddenGrowth(pv *corev1.PersistentVolume, refusal error) string {
	const lead = "it is running short, and Kubernetes does not let its request be raised: "
	if said := pv.Annotations[objects.AutoGrowBlockedKey]; strings.HasPrefix(said, lead) {
		return said
	}
	return lead + refusal.Error()
}
