package controller

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file keeps a claim from getting an empty volume while its data is on some
// node, and only lacks a PV.

// byClaim is the term that finds, for "namespace/name", the PVs that name that claim
// and the reports that list a volume which was made for it.
func byClaim(name string) string { return "claim " + name }

// byUnconfirmed is the term that finds the reports that list a volume.
func byUnconfirmed(id volume.ID) string { return "unconfirmed " + string(id) }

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

// checkAdoption fails while an order's claim may yet get its old data back. All nodes
// count, since the scheduler may have chosen another than the one with the data.
func (c *controller) checkAdoption(o *order) error {
	for _, report := range c.assignments.Find(byClaim(o.Claim)) {
		for _, v := range report.Inventory().Unconfirmed {
			if node := report.Spec.Node; v.Claim == o.Claim && v.ID != o.ID && !c.hasPV(v.ID, node) {
				return api.AwaitsAdoption(v, node)
			}
		}
	}
	// An adopted PV exists for a moment before Kubernetes binds it, and for good if it does not fit.
	for _, pv := range c.pvs.Find(byClaim(o.Claim)) {
		reserved := pv.Spec.ClaimRef.UID == "" || pv.Spec.ClaimRef.UID == o.claim.UID
		if reserved && pv.Name != o.PV && pv.Annotations[objects.ProvisionedByKey] == volume.CSIDriver {
			return fmt.Errorf("PersistentVolume %s is reserved for this claim, so no empty volume is made; "+
				"if Kubernetes does not bind the two, make the claim ask for no more than that PV's size, "+
				"and for its class and modes", pv.Name)
		}
	}
	return nil
}
