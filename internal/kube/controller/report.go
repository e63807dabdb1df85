package controller

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// This file keeps the spec of each node's report current. Kubelet mounts local PVs without Berth, so that spec is the
// only way for an agent to learn which of its disks hold data.

func (c *controller) askForReport(ctx context.Context, node *corev1.Node, discovered []*corev1.PersistentVolume) error {
	report := &berthv1.Assignment{Spec: berthv1.Spec{Node: node.Name, Task: berthv1.Report}}
	report.Name, report.OwnerReferences = api.ReportName(node.Name), ownedBy(node)
	report.Spec.Bound = namesWithData(discovered, nil)
	return c.assign(ctx, report)
}

// updateReport brings a report's spec up to date. Once the agent has answered that spec, it publishes the disks.
//
// A name leaves the list of bound disks only after the agent has seen it there. Otherwise a disk that was bound and
// released between two answers would be offered again with its data.
func (c *controller) updateReport(
	ctx context.Context, report *berthv1.Assignment, discovered []*corev1.PersistentVolume,
) error {
	answered := report.Outcome() == berthv1.Done && report.Status.Inventory != nil
	unseen := report.Spec.Bound
	if answered {
		unseen = nil
	}
	// A report cannot wait for an upgrade, so it leaves out what the agent would ignore. It never withdraws a list that
	// it has, since an agent may understand one without saying so, and would then forget which disk each PV is on.
	want := berthv1.ReportSpec{Bound: namesWithData(discovered, unseen)}
	if report.HasFeature(berthv1.FeatureConfirmedVolumes) || len(report.Spec.Confirmed) > 0 {
		want.Confirmed = c.confirmed(report)
	}
	if report.HasFeature(berthv1.FeatureWipeablePVs) || len(report.Spec.Wipeable) > 0 {
		want.Wipeable = c.wipeableOn(report.Spec.Node)
	}
	if report.HasFeature(berthv1.FeatureAutoGrow) { // An agent loses nothing if this list is withdrawn.
		want.AutoGrow = c.autoGrowingOn(report.Spec.Node)
	}
	if report.HasFeature(berthv1.FeatureIOLimits) { // The volumes keep their limits if this list is withdrawn.
		want.IOLimits = c.limitsOn(report.Spec.Node)
	}
	if !equality.Semantic.DeepEqual(want, report.Spec.ReportSpec) {
		return c.reassign(ctx, report, func(s *berthv1.Spec) { s.ReportSpec = want })
	}
	if !answered {
		return nil
	}
	return c.publishDisks(ctx, report, discovered)
}

// keepsData reports whether a PV's disk may hold data that is not to be erased.
func keepsData(pv *corev1.PersistentVolume) bool {
	return objects.WasBound(pv) && !policy.Cluster.MustReclaim(pv)
}

// namesWithData returns the names of the PVs that keep data, together with further names, sorted.
func namesWithData(pvs []*corev1.PersistentVolume, further []string) []string {
	names := slices.Clone(further)
	for _, pv := range pvs {
		if keepsData(pv) {
			names = append(names, pv.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// wipeable reports whether a PV is a hand-written local one that has been bound, and that Berth may have to wipe. Its
// reclaim policy does not matter, since that can be changed at the last moment.
func (c *controller) wipeable(pv *corev1.PersistentVolume) bool {
	if !objects.WasBound(pv) || policy.OriginByPV(pv) != policy.HandWrittenDisk {
		return false
	}
	_, refusal := policy.Cluster.Erasure(pv, policy.HandWrittenDisk, c.WipeClasses)
	return refusal == nil
}

// wipeableOn returns the paths of the wipeable PVs that may be on a node. From those the agent learns which disk each
// is on while it is in use.
func (c *controller) wipeableOn(node string) map[types.UID]string {
	paths := map[types.UID]string{}
	for _, pv := range c.pvs.Find(localPVs) {
		if c.wipeable(pv) && c.mayBeOn(pv, node) {
			paths[pv.UID] = pv.Spec.Local.Path
		}
	}
	return paths
}
