package host

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what --force adds to the deletion of a pod, a claim and a PV: it
// releases a volume that would otherwise stay mounted for ever.

func (h *Host) removePod(ctx context.Context, namespace, name string, force bool) error {
	if !force {
		return h.deletePod(ctx, namespace, name, volume.OwnerApply)
	}
	pod, err := find(h, store.Pods, namespace, name)
	if err != nil {
		return err
	}
	records, err := h.store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return err
	}
	failure := h.deletePod(ctx, namespace, name, volume.OwnerApply, volume.OwnerDocker)
	if failure == nil || ownerOf(pod) == volume.OwnerRun && !h.over(pod) {
		return failure
	}
	// The pod's uses have been released, so only what nobody else has goes down.
	if err := each(records, func(v *store.Volume) error {
		return about(
			node.Subject(v.Spec.ID),
			h.Node.Reconcile(ctx, v.Spec.ID, node.ReconcileOptions{Force: node.ForceDriver}),
		)
	}); err != nil {
		return err
	}
	return h.deleted(store.Pods.Subject(pod), h.endPod(ctx, pod))
}

func (h *Host) removeClaim(ctx context.Context, namespace, name string, force bool) error {
	if force {
		claim, err := find(h, store.Claims, namespace, name)
		if err != nil {
			return err
		}
		id, _, err := claimVolume(h.store.Tx, claim)
		if err != nil {
			return err
		}
		users, err := usersOf(h.store.Tx, claim)
		if err != nil {
			return err
		}
		degree := node.ForceData
		if len(users) > 0 { // the deletion may yet be refused, so no data is given up
			degree = node.ForceDriver
		}
		if err := h.Node.Reconcile(ctx, id, node.ReconcileOptions{Force: degree}); err != nil {
			return about(store.Claims.Subject(claim), err)
		}
	}
	return h.deleteClaim(ctx, namespace, name)
}

func (h *Host) removePV(ctx context.Context, name string, force bool) error {
	if force {
		pv, err := find(h, store.PVs, "", name)
		if err != nil {
			return err
		}
		source, err := objects.FromPV(pv)
		if err != nil {
			return err
		}
		degree := node.ForceData
		if pv.Status.Phase == corev1.VolumeBound { // the deletion is refused, so no data is given up
			degree = node.ForceDriver
		}
		if err := h.Node.Reconcile(ctx, source.ID, node.ReconcileOptions{Force: degree}); err != nil {
			return about(store.PVs.Subject(pv), err)
		}
	}
	return h.deletePV(ctx, name)
}

// forceLeftovers releases the volumes that an earlier deletion of the set's objects has left mounted.
func (h *Host) forceLeftovers(ctx context.Context, set *manifest.Set) error {
	records, err := h.store.VolumesDue()
	return join(err, each(records, func(v *store.Volume) error {
		if !belongsTo(set, v.Spec) {
			return nil
		}
		return about(
			node.Subject(v.Spec.ID),
			h.Node.Reconcile(ctx, v.Spec.ID, node.ReconcileOptions{Force: node.ForceDriver}),
		)
	}))
}

func belongsTo(set *manifest.Set, spec volume.Spec) bool {
	if spec.Pod != nil {
		return slices.ContainsFunc(set.Pods, func(pod *corev1.Pod) bool {
			return pod.Namespace == spec.Pod.Namespace && pod.Name == spec.Pod.Name
		})
	}
	return slices.ContainsFunc(set.PVs, func(pv *corev1.PersistentVolume) bool { return pv.Name == spec.Name }) ||
		slices.ContainsFunc(set.Claims, func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Namespace+"/"+claim.Name == spec.Claim
		})
}
