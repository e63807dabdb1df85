package controller

import (
	"cmp"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// This file has each change to an object queue the volumes and the nodes that it bears on. In each listener, old is
// nil for a new object, and now is nil for one that has gone.

func (c *controller) listen() {
	c.assignments.OnChange(c.assignmentChanged)
	c.pvs.OnChange(c.pvChanged)
	c.classes.OnChange(c.classChanged)
	c.nodes.OnChange(func(old, now *corev1.Node) {
		if !reflect.DeepEqual(old, now) {
			c.queueAllOnNode(cmp.Or(now, old).Name)
		}
	})
	c.claims.OnChange(func(old, now *corev1.PersistentVolumeClaim) {
		for _, claim := range []*corev1.PersistentVolumeClaim{old, now} {
			if claim != nil {
				c.volumeQueue.Add(pvNameOf(claim))
				c.queueSiblings(claim.Namespace + "/" + claim.Name)
			}
		}
	})
	c.pods.OnChange(func(old, now *corev1.Pod) {
		if now == nil {
			c.offers.forget(old.UID)
		}
		if !reflect.DeepEqual(old, now) {
			c.queueClaimsOf(cmp.Or(now, old))
		}
	})
	c.capacities.OnChange(func(old, now *storagev1.CSIStorageCapacity) {
		c.nodeQueue.Add(cmp.Or(now, old).Annotations[objects.NodeKey])
	})
}

func (c *controller) assignmentChanged(old, now *berthv1.Assignment) {
	spec := cmp.Or(now, old).Spec
	c.reviewPromises(now)
	switch {
	case spec.Task == berthv1.Report:
		c.queueFaultyVolumes(old)
		c.queueAllOnNode(spec.Node)
	case spec.Transfer != nil && spec.Transfer.KeepsSource:
		if claim := c.claims.Get(spec.Transfer.For.Namespace + "/" + spec.Transfer.For.Name); claim != nil {
			c.volumeQueue.Add(pvNameOf(claim))
		}
	case spec.Transfer != nil: // A growth or a deletion may have been waiting for it.
		for _, v := range spec.Transfer.Volumes {
			c.volumeQueue.AddAfter(v.PV, time.Second)
		}
	case spec.Volume != nil && spec.Volume.PV != "":
		c.volumeQueue.Add(spec.Volume.PV)
		c.queuePVs(c.pvs.Find(byID(spec.Volume.ID)))
		c.queueSiblings(spec.Volume.Claim)
		if spec.Volume.Discovered || spec.Volume.Pooled { // A new volume changes the capacity that its node offers.
			c.nodeQueue.Add(spec.Node)
		}
	}
}

func (c *controller) pvChanged(old, now *corev1.PersistentVolume) {
	pv := cmp.Or(now, old)
	if now != nil {
		c.warnAboutIgnored(now, ignoredInPV(old), ignoredInPV(now))
	}
	c.queueNodesOfWipeable(old)
	c.queueNodesOfWipeable(now)
	for _, version := range []*corev1.PersistentVolume{old, now} {
		if version != nil && isInReport(version) {
			c.nodeQueue.Add(version.Annotations[objects.NodeKey])
		}
	}
	if localPath(pv) != "" { // It may be a neighbour that a wipe must spare.
		c.queueWipes()
	}
	c.queuePVs(c.pvsWithSameHandle(pv))
	if objects.IsBerthCSI(pv) { // It may be the PV that a node's volume has been waiting for.
		for _, report := range c.assignments.Find(byUnconfirmed(handleID(pv))) {
			c.queueAllOnNode(report.Spec.Node)
		}
	}
	if old != nil && old.Spec.ClaimRef != nil { // It may have been reserved for a claim that waits.
		if claim := c.claims.Get(old.Spec.ClaimRef.Namespace + "/" + old.Spec.ClaimRef.Name); claim != nil {
			c.volumeQueue.Add(pvNameOf(claim))
		}
	}
	if old == nil || now == nil || old.Status.Phase != now.Status.Phase { // It may be the source of a clone.
		c.queueClaimsWithSource()
	}
	c.volumeQueue.Add(pv.Name)
	if policy.Cluster.Discovered(pv) {
		c.nodeQueue.Add(pv.Annotations[objects.NodeKey])
	}
}

// isInReport reports whether the report of a PV's node lists its volume, for automatic growth or for I/O limits.
func isInReport(pv *corev1.PersistentVolume) bool {
	_, limited := pv.Annotations[objects.IOLimitsKey]
	return (limited || objects.GrowsByItself(pv)) && pv.Annotations[objects.NodeKey] != ""
}

func (c *controller) classChanged(old, now *policy.Class) {
	before, after := ptr.Deref(old, policy.Class{}), ptr.Deref(now, policy.Class{})
	if before.Wipe != "" || after.Wipe != "" { // A method that a node does not know may have been corrected.
		c.queueWipes()
	}
	if !before.IsBerths && !after.IsBerths {
		return
	}
	if now != nil {
		c.warnAboutIgnored(now.Object, before.Ignored, now.Ignored)
	}
	for _, node := range c.nodes.Keys() {
		c.nodeQueue.Add(node)
		for _, shortage := range c.report(node).Inventory().Shortages { // The class may allow growth now.
			c.queuePVs(c.pvs.Find(byID(shortage.Volume)))
		}
	}
	c.queueWaitingClaims()
}

func (c *controller) queueAllOnNode(node string) {
	c.queueFaultyVolumes(c.report(node))
	c.nodeQueue.Add(node)
	c.queuePVs(c.pvs.Find(node))
	for _, a := range c.assignments.Find(byNode(node)) {
		c.volumeQueue.Add(a.Spec.Volume.PV)
	}
	c.queueWaitingClaims()
}

func (c *controller) queuePVs(pvs []*corev1.PersistentVolume) {
	for _, pv := range pvs {
		c.volumeQueue.Add(pv.Name)
	}
}

func (c *controller) queueWaitingClaims() {
	for _, claim := range c.claims.All() {
		c.volumeQueue.Add(pvNameOf(claim))
	}
}

// queueSiblings queues the claims that share a waiting pod with the claim "namespace/name".
func (c *controller) queueSiblings(claim string) {
	for _, pod := range c.pods.Find(byClaim(claim)) {
		c.queueClaimsOf(pod)
	}
}

func (c *controller) queueClaimsOf(pod *corev1.Pod) {
	for _, name := range objects.ClaimNames(pod) {
		if claim := c.claims.Get(pod.Namespace + "/" + name); claim != nil {
			c.volumeQueue.Add(pvNameOf(claim))
		}
	}
}

// queueFaultyVolumes accepts a nil report.
func (c *controller) queueFaultyVolumes(report *berthv1.Assignment) {
	for _, fault := range report.Inventory().Faults {
		c.queuePVs(c.pvs.Find(byID(fault.Volume)))
	}
}

func (c *controller) queueWipes() {
	for _, wipe := range c.assignments.Find(allWipes) {
		c.volumeQueue.Add(wipe.Spec.Volume.PV)
	}
}

// queueNodesOfWipeable queues the nodes whose reports list a PV as wipeable. It accepts a nil PV.
func (c *controller) queueNodesOfWipeable(pv *corev1.PersistentVolume) {
	if pv == nil || !c.wipeable(pv) {
		return
	}
	for _, node := range c.nodes.Keys() {
		if c.mayBeOn(pv, node) {
			c.nodeQueue.Add(node)
		}
	}
}
