package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file keeps a claim from getting an empty volume while its data is on some node, and only lacks a PV.

// hasPV reports whether some PV stands for the volume that a node stores.
func (c *controller) hasPV(id volume.ID, node string) bool {
	return slices.ContainsFunc(c.pvs.Find(byID(id)), func(pv *corev1.PersistentVolume) bool {
		return c.mayBeOn(pv, node)
	})
}

// confirmed returns those of a report's unconfirmed volumes that do have a PV.
func (c *controller) confirmed(report *berthv1.Assignment) (ids []volume.ID) {
	for _, v := range report.Inventory().Unconfirmed {
		if c.hasPV(v.ID, report.Spec.Node) {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

// checkAdoption fails while an order's claim may yet get its old data back. All nodes count, since the scheduler may
// have chosen a node other than the one with the data.
func (c *controller) checkAdoption(o *policy.Order) error {
	var orphans []policy.Orphan
	for _, report := range c.assignments.Find(byClaim(o.Spec.Claim)) {
		for _, v := range report.Inventory().Unconfirmed {
			if !c.hasPV(v.ID, report.Spec.Node) {
				orphans = append(orphans, policy.Orphan{ID: v.ID, Claim: v.Claim, Node: report.Spec.Node})
			}
		}
	}
	if err := policy.Cluster.CheckOrphans(o.Spec, orphans); err != nil {
		return err
	}
	return policy.CheckAdoptedPVs(o.Claim, c.pvs.Find(byClaim(o.Spec.Claim)))
}
