package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func discovered(pv *corev1.PersistentVolume) bool {
	return pv.Spec.Local != nil && pv.Annotations[objects.DiscoveredInKey] != "" && pv.Annotations[objects.NodeKey] != ""
}

// bound reports whether a PV's disk may hold data that is to be kept.
func bound(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != "" && !toReclaim(pv)
}

// syncNode asks a node for its report, and publishes what that says.
func (c *controller) syncNode(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	node, report := c.nodes.Get(name), c.assignments.Get(api.ReportName(name))
	pvs := slices.DeleteFunc(c.pvs.Find(name), func(pv *corev1.PersistentVolume) bool { return !discovered(pv) })
	err := c.publishCapacity(ctx, name)
	switch {
	case node == nil:
		for _, pv := range pvs {
			err = errors.Join(err, c.review(ctx, pv, disks.Disk{Unfit: "node " + name + " no longer exists"}))
		}
		return err
	case report == nil:
		report = &berthv1.Assignment{Spec: berthv1.Spec{Node: name, Task: berthv1.Report}}
		report.Name, report.OwnerReferences = api.ReportName(name), ownedBy(node)
		report.Spec.Bound = boundNames(pvs, nil)
		return errors.Join(err, c.assign(ctx, report))
	}
	return errors.Join(err, c.publishDisks(ctx, report, pvs))
}

func boundNames(pvs []*corev1.PersistentVolume, also []string) []string {
	names := slices.Clone(also)
	for _, pv := range pvs {
		if bound(pv) {
			names = append(names, pv.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// publishDisks keeps a PV for each disk that a node offers, and the report's spec current.
//
// Kubelet mounts local PVs without Berth, so the agent learns that a disk is used
// only from its report's spec. A name leaves that only after the agent has seen it,
// and disks are offered only from an answer to the present spec.
func (c *controller) publishDisks(
	ctx context.Context,
	report *berthv1.Assignment,
	pvs []*corev1.PersistentVolume,
) error {
	answered := report.Outcome() == berthv1.Done && report.Status.Inventory != nil
	unseen := report.Spec.Bound
	if answered {
		unseen = nil
	}
	// A report cannot wait for an upgrade, so it leaves out what the agent would ignore.
	want := berthv1.ReportSpec{Bound: boundNames(pvs, unseen)}
	if report.HasFeature(berthv1.FeatureConfirmedVolumes) {
		want.Confirmed = c.confirmed(report)
	}
	if report.HasFeature(berthv1.FeatureWipeablePVs) {
		want.Wipeable = c.wipeableOn(report.Spec.Node)
	}
	if !equality.Semantic.DeepEqual(want, report.Spec.ReportSpec) {
		return c.reassign(ctx, report, func(s *berthv1.Spec) { s.ReportSpec = want })
	} else if !answered {
		return nil
	}
	found := report.Status.Inventory.Disks
	var errs []error
	for _, pv := range pvs {
		d := disks.Disk{Unfit: "it is no longer in " + pv.Annotations[objects.DiscoveredInKey]}
		if i := slices.IndexFunc(found, func(d berthv1.Disk) bool { return d.Name == pv.Name }); i >= 0 {
			d = api.DiskFromV1(found[i])
		}
		errs = append(errs, c.review(ctx, pv, d))
	}
	for _, d := range found {
		if d.Unfit == "" && c.pvs.Get(d.Name) == nil && len(c.assignments.Find(d.Name)) == 0 &&
			!slices.Contains(report.Spec.Bound, d.Name) {
			errs = append(errs, c.offer(ctx, report.Spec.Node, api.DiskFromV1(d)))
		}
	}
	return errors.Join(errs...)
}

func (c *controller) offer(ctx context.Context, node string, d disks.Disk) error {
	// The name and the affinity come from the node that reported, so that one node
	// cannot offer in another's place.
	if !disks.IsName(d.Name) {
		return fmt.Errorf("node %s reports a disk named %q", node, d.Name)
	}
	pv := d.PV(api.OnlyOn(node))
	pv.Finalizers, pv.Annotations[objects.NodeKey], pv.Annotations[objects.ProvisionedByKey] = []string{
		api.Finalizer,
	}, node, volume.CSIDriver
	_, err := c.client.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	return api.IgnoreExists(err)
}

// review withdraws a free PV whose disk has changed, and marks the health of one that is taken.
func (c *controller) review(ctx context.Context, pv *corev1.PersistentVolume, d disks.Disk) error {
	client, problem := c.client.Core.PersistentVolumes(), d.Unfit
	if mismatch := c.checkAnnotatedNode(pv); mismatch != nil {
		problem = mismatch.Error() // d is what the annotated node sees, which may be the wrong one
	}
	switch {
	case toReclaim(pv):
		return nil
	case pv.Spec.ClaimRef == nil && (problem != "" || !d.Matches(pv)):
		return api.Remove(ctx, client, pv)
	case problem == "" && (d.Path != pv.Spec.Local.Path || d.Drive != pv.Annotations[objects.DriveKey]):
		problem = "its drive is no longer at " + pv.Spec.Local.Path + ", which is what kubelet mounts"
	}
	if problem == pv.Annotations[objects.UnhealthyKey] {
		return nil
	}
	_, err := api.Patch(ctx, client, pv, func(pv *corev1.PersistentVolume) {
		pv.Annotations[objects.UnhealthyKey] = problem
		if problem == "" {
			delete(pv.Annotations, objects.UnhealthyKey)
		}
	})
	if err == nil && problem != "" && pv.Spec.ClaimRef != nil {
		c.warn(pv.Spec.ClaimRef, "Unhealthy", "the disk of PersistentVolume %s: %s", pv.Name, problem)
	}
	return err
}
