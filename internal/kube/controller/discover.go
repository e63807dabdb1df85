package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file keeps a PV for each disk that a node offers.

func (c *controller) discoveredOn(node string) []*corev1.PersistentVolume {
	return slices.DeleteFunc(c.pvs.Find(node), func(pv *corev1.PersistentVolume) bool {
		return !policy.Cluster.Discovered(pv)
	})
}

// publishDisks compares a node's discovered PVs with the disks in its report, which must answer the present spec.
func (c *controller) publishDisks(
	ctx context.Context,
	report *berthv1.Assignment,
	pvs []*corev1.PersistentVolume,
) error {
	var found []disks.Disk
	for _, d := range report.Status.Inventory.Disks {
		found = append(found, api.DiskFromV1(d))
	}
	var errs []error
	for _, pv := range pvs {
		errs = append(errs, c.reviewDisk(ctx, pv, policy.DiskOf(pv, found)))
	}
	taken := func(name string) bool {
		// The agent does not look into a disk that is listed as bound, and an assignment may still be wiping one.
		mayHoldData := slices.Contains(report.Spec.Bound, name) || len(c.assignments.Find(name)) > 0
		return mayHoldData || c.pvs.Get(name) != nil
	}
	for _, d := range policy.DisksToOffer(found, taken) {
		errs = append(errs, c.offerDisk(ctx, report.Spec.Node, d))
	}
	return errors.Join(errs...)
}

// offerDisk creates the PV of a disk. It checks the name, and takes the affinity from the node that reported, so that
// one node cannot offer a disk in another's place.
func (c *controller) offerDisk(ctx context.Context, node string, d disks.Disk) error {
	if !disks.IsName(d.Name) {
		return fmt.Errorf("node %s reports a disk named %q", node, d.Name)
	}
	pv := policy.OfferDisk(d, api.OnlyOn(node))
	pv.Finalizers = []string{api.Finalizer}
	pv.Annotations[objects.NodeKey], pv.Annotations[objects.ProvisionedByKey] = node, volume.CSIDriver
	slog.Info("creating a PV", "pv", pv.Name, "node", node, "reason", "its disk was found empty at "+d.Path)
	_, err := c.client.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	return api.IgnoreExists(err)
}

// reviewDisk withdraws a free PV whose disk has changed, and marks the health of any other.
func (c *controller) reviewDisk(ctx context.Context, pv *corev1.PersistentVolume, d disks.Disk) error {
	if mismatch := c.checkAnnotatedNode(pv); mismatch != nil {
		d.Unfit = mismatch.Error() // The disk is what the annotated node sees, and that may be the wrong node.
	}
	action, problem := policy.Cluster.ReviewDisk(pv, d)
	switch {
	case action == policy.WithdrawPV:
		slog.Info("deleting a PV that no claim has", "pv", pv.Name, "reason", problem)
		return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
	case action == policy.LeavePV, problem == pv.Annotations[objects.UnhealthyKey]:
		return nil
	}
	err := c.patchPV(ctx, pv, func(pv *corev1.PersistentVolume) { objects.SetHealth(pv, problem) })
	if err == nil && problem != "" && pv.Spec.ClaimRef != nil {
		c.warn(pv.Spec.ClaimRef, "Unhealthy", "the disk of PersistentVolume %s: %s", pv.Name, problem)
	}
	return err
}
