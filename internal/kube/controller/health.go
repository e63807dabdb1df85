package controller

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// byFault is the term that finds the reports in which a volume has a fault.
func byFault(id volume.ID) string { return "fault " + string(id) }

// faultsOf says what the nodes report to be wrong with a PV of Berth's, or returns "".
func (c *controller) faultsOf(pv *corev1.PersistentVolume) string {
	var sentences []string
	id := volume.IDFor(pv.Spec.CSI.VolumeHandle)
	for _, report := range c.assignments.Find(byFault(id)) {
		// A dead node's last word says nothing of a network volume that has moved on.
		node := report.Spec.Node
		if counts := pv.Annotations[objects.NodeKey] == node || c.ready(node) && c.mayBeOn(pv, node); !counts {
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
	if !objects.IsBerthCSI(pv) || toReclaim(pv) {
		return nil
	}
	faults, before := c.faultsOf(pv), pv.Annotations[objects.UnhealthyKey]
	if faults == "" && before == "" {
		return nil
	}
	_, err := api.Patch(ctx, c.client.Core.PersistentVolumes(), pv, func(pv *corev1.PersistentVolume) {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, objects.UnhealthyKey, faults)
		if faults == "" {
			delete(pv.Annotations, objects.UnhealthyKey)
		}
	})
	switch {
	case err != nil, pv.Status.Phase != corev1.VolumeBound, pv.Spec.ClaimRef == nil:
	case faults == "":
		c.events.Event(pv.Spec.ClaimRef, corev1.EventTypeNormal, objects.ReasonHealthy, "no node reports a fault any more")
	case faults == before: // a change to the annotation brings the PV here again
		c.warn(pv.Spec.ClaimRef, objects.ReasonUnhealthy, "%s", faults)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
	}
	return err
}
