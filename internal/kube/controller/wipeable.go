package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/objects"
)

// Kubelet mounts a hand-written local PV without Berth. This file tells each agent of those that it
// may have to wipe, so that it learns which disk they are on while they are in use.

// wipeable reports whether a PV is a claimed, hand-written local one of a class that Berth may wipe. Its
// reclaim policy does not matter, since that can be changed at the last moment.
func (c *controller) wipeable(pv *corev1.PersistentVolume) bool {
	if pv == nil || pv.Spec.Local == nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID == "" {
		return false
	}
	handWritten := !discovered(pv) && pv.Annotations[objects.ProvisionedByKey] == ""
	return handWritten && slices.Contains(c.WipeClasses, pv.Spec.StorageClassName)
}

// wipeableOn returns the paths of the wipeable PVs that may be on a node.
func (c *controller) wipeableOn(node string) map[types.UID]string {
	paths := map[types.UID]string{}
	for _, pv := range c.pvs.Find(localPVs) {
		if c.wipeable(pv) && c.mayBeOn(pv, node) {
			paths[pv.UID] = pv.Spec.Local.Path
		}
	}
	return paths
}

// announceWipeable has the reports of a PV's nodes brought up to date, if it is or was wipeable.
func (c *controller) announceWipeable(old, now *corev1.PersistentVolume) {
	for _, pv := range []*corev1.PersistentVolume{old, now} {
		if !c.wipeable(pv) {
			continue
		}
		for _, node := range c.nodes.Keys() {
			if c.mayBeOn(pv, node) {
				c.nodeQueue.Add(node)
			}
		}
	}
}
