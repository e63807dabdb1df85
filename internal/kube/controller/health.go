package controller

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// faultsOf says what the nodes report to be wrong with a PV of Berth's, or returns "".
func (c *controller) faultsOf(pv *corev1.PersistentVolume) string {
	var sentences []string
	id := handleID(pv)
	for _, report := range c.assignments.Find(byFault(id)) {
		// The last report of a node that is down says nothing about a network volume, which may have moved on.
		node := report.Spec.Node
		isRelevant := pv.Annotations[objects.NodeKey] == node || c.ready(node) && c.mayBeOn(pv, node)
		if !isRelevant {
			continue
		}
		for _, fault := range report.Inventory().Faults {
			if fault.Volume == id {
				sentences = append(sentences, "on node "+node+": "+fault.Message)
			}
		}
	}
	slices.Sort(sentences)
	return strings.Join(slices.Compact(sentences), "; ")
}

// publishHealth shows a volume's faults in an annotation of its PV, and in events of its claim.
func (c *controller) publishHealth(ctx context.Context, pv *corev1.PersistentVolume) error {
	if !objects.IsBerthCSI(pv) || policy.Cluster.MustReclaim(pv) {
		return nil
	}
	faults, before := c.faultsOf(pv), pv.Annotations[objects.UnhealthyKey]
	if faults == "" && before == "" {
		return nil
	}
	err := c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { objects.SetHealth(pv, faults) })
	switch {
	case err != nil, pv.Status.Phase != corev1.VolumeBound, pv.Spec.ClaimRef == nil:
	case faults == "":
		const message = "no node reports a fault any more"
		c.events.Event(pv.Spec.ClaimRef, corev1.EventTypeNormal, objects.ReasonHealthy, message)
	case faults == before: // After a change, the write to the PV queues it again.
		c.warn(pv.Spec.ClaimRef, objects.ReasonUnhealthy, "%s", faults)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
	}
	return err
}
