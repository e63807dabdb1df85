package moves

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/objects"
)

// This file replaces a PV under its claim, since a PV's node affinity cannot be changed. The new one has the same name
// and the same reference to the claim, so the claim is Lost for a moment and then Bound again.

// keptMeta returns those parts of an object's metadata that its successor takes over.
func keptMeta(old metav1.ObjectMeta) metav1.ObjectMeta {
	old = *old.DeepCopy()
	return metav1.ObjectMeta{
		Name: old.Name, Namespace: old.Namespace, Labels: old.Labels, Annotations: old.Annotations,
		OwnerReferences: old.OwnerReferences,
	}
}

// movedPV returns the PV that takes the place of one whose volume has moved to a node.
func movedPV(old *corev1.PersistentVolume, node string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: keptMeta(old.ObjectMeta), Spec: *old.Spec.DeepCopy()}
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, objects.NodeKey, node)
	api.PlaceOn(pv, node)
	for _, key := range []string{objects.NodeGoneKey, objects.UnhealthyKey, objects.AutoGrowBlockedKey} {
		delete(pv.Annotations, key) // These were about the old node.
	}
	return pv
}

func encode[T *corev1.PersistentVolume | *corev1.PersistentVolumeClaim](object T) string {
	data, _ := json.Marshal(object) // Plain data always encodes.
	return string(data)
}

func decode[T corev1.PersistentVolume | corev1.PersistentVolumeClaim](text string) (*T, error) {
	object := new(T)
	if err := json.Unmarshal([]byte(text), object); err != nil {
		return nil, fmt.Errorf("the object that its assignment has stored cannot be read: %w", err)
	}
	return object, nil
}

// removePV deletes a PV whose successor is in the record. Each write is conditional on the version from which that
// successor was made, so no change to the PV is lost.
func (t *transfer) removePV(ctx context.Context, index int, pv *corev1.PersistentVolume) error {
	if current, err := api.IsCurrent(ctx, t.c.client.Assignments, t.record); !current { // The successor must be stored.
		return err
	}
	defer t.c.queue.Add(t.For.UID)
	pvs := t.c.client.Core.PersistentVolumes()
	if successor := encode(movedPV(pv, t.Target)); successor != t.Volumes[index].NewPV {
		return t.change(ctx, &t.record, func(record *berthv1.Transfer) { record.Volumes[index].NewPV = successor })
	}
	if pv.DeletionTimestamp == nil {
		slog.Info("replacing a PV", "pv", pv.Name, "reason", "its volume has moved to node "+t.Target)
		return api.IgnoreNotFound(pvs.Delete(ctx, pv.Name, api.IfUnchanged(pv)))
	}
	// Kubernetes would put its finalizer back on a PV that is not being deleted, so this comes second.
	_, err := api.Patch(ctx, pvs, pv, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
	return api.IgnoreNotFound(err)
}

func (t *transfer) createPV(ctx context.Context, index int) error {
	// The cache may be from before the last change to the successor, or from before the move was finished.
	if current, err := api.IsCurrent(ctx, t.c.client.Assignments, t.record); !current {
		return err
	}
	defer t.c.queue.Add(t.For.UID)
	pv, err := decode[corev1.PersistentVolume](t.Volumes[index].NewPV)
	if err == nil {
		_, err = t.c.client.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	}
	return api.IgnoreExists(err)
}

// rebind notes the new node on the claims whose PVs have been replaced, and reports whether all are Bound. Kubernetes
// looks at a Lost claim only every fifteen seconds, or when it changes. So the note is renewed until it has done so.
func (t *transfer) rebind(ctx context.Context, s *sighting) (allBound bool, err error) {
	allBound = true
	for i, claim := range s.claims {
		if claim == nil || s.PVs[i] != move.New || s.Record == nil || !s.Record.Accepted ||
			!isBoundTo(s.pvs[i], claim) {
			continue
		}
		isLost := claim.Status.Phase == corev1.ClaimLost
		if allBound = allBound && !isLost; !isLost && claim.Annotations[helpers.AnnSelectedNode] == t.Target {
			continue
		}
		if _, err := api.Patch(ctx, t.c.client.Core.PersistentVolumeClaims(claim.Namespace), claim,
			func(claim *corev1.PersistentVolumeClaim) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, helpers.AnnSelectedNode, t.Target)
				claim.Annotations[objects.MovedKey] = time.Now().UTC().Format(time.RFC3339Nano)
			}); err != nil && !isRetried(err) {
			return false, api.IgnoreNotFound(err)
		} else if err == nil && claim.Annotations[helpers.AnnSelectedNode] != t.Target {
			t.c.events.Eventf(claim, corev1.EventTypeNormal, objects.ReasonMoving,
				"its volume has moved from node %s to node %s; no data is lost, although Kubernetes says so while "+
					"the PersistentVolume is replaced", t.Source, t.Target)
		}
	}
	return allBound, nil
}

// isBoundTo reports whether a PV is a claim's own. Anybody can write a claim that merely names another's PV.
func isBoundTo(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.UID == claim.UID && ref.Namespace == claim.Namespace && claim.Spec.VolumeName == pv.Name
}
