package remove

import (
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what --force adds to the deletion of a pod, a claim and a PV. It takes down a volume that would
// otherwise stay mounted for ever.

func forceDown(ctx context.Context, h *host.Host, id volume.ID, degree node.Force) error {
	return h.Node.Reconcile(ctx, id, node.ReconcileOptions{Force: degree})
}

// degreeOfForce allows data to be given up only if the deletion is sure to follow.
func degreeOfForce(mayBeRefused bool) node.Force {
	if mayBeRefused {
		return node.ForceDriver
	}
	return node.ForceData
}

func deletePod(ctx context.Context, h *host.Host, namespace, name string, force bool) error {
	if !force {
		return Pod(ctx, h, namespace, name, volume.OwnerApply, volume.OwnerMount, volume.OwnerFstab)
	}
	pod, err := find(h, store.Pods, namespace, name)
	if err != nil {
		return err
	}
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return err
	}
	slog.Info("deleting a pod by force", "pod", namespace+"/"+name, "owner", host.OwnerOf(pod),
		"reason", "--force was given")
	failure := Pod(ctx, h, namespace, name, volume.OwnerApply, volume.OwnerMount, volume.OwnerFstab, volume.OwnerDocker)
	if failure == nil {
		return nil
	}
	if stillRuns := host.OwnerOf(pod) == volume.OwnerRun && !h.PodTerminated(pod); stillRuns {
		return failure
	}
	// The pod's uses have been released by now, so only the volumes that nobody else uses go down.
	if err := host.Each(records, func(v *store.Volume) error {
		return host.About(node.Subject(v.Spec.ID), forceDown(ctx, h, v.Spec.ID, node.ForceDriver))
	}); err != nil {
		return err
	}
	return reportDeleted(h, store.Pods.Subject(pod), reconcile.EndPod(ctx, h, pod))
}

func deleteClaim(ctx context.Context, h *host.Host, namespace, name string, force bool) error {
	if force {
		claim, err := find(h, store.Claims, namespace, name)
		if err != nil {
			return err
		}
		if err := checkNotKept(h, claim); err != nil { // Force may give its data up.
			return err
		}
		id, _, err := host.ClaimVolume(h.Store.Tx, claim)
		if err != nil {
			return err
		}
		users, err := host.UsersOf(h.Store.Tx, claim)
		if err != nil {
			return err
		}
		if err := forceDown(ctx, h, id, degreeOfForce(len(users) > 0)); err != nil {
			return host.About(store.Claims.Subject(claim), err)
		}
	}
	return Claim(ctx, h, namespace, name)
}

func deletePV(ctx context.Context, h *host.Host, name string, force bool) error {
	if force {
		pv, err := find(h, store.PVs, "", name)
		if err != nil {
			return err
		}
		source, err := objects.FromPV(pv)
		if err != nil {
			return err
		}
		if err := forceDown(ctx, h, source.ID, degreeOfForce(pv.Status.Phase == corev1.VolumeBound)); err != nil {
			return host.About(store.PVs.Subject(pv), err)
		}
	}
	return PV(ctx, h, name)
}

// forceLeftovers takes down the volumes that an earlier deletion of the set's objects has left mounted.
func forceLeftovers(ctx context.Context, h *host.Host, set *manifest.Set) error {
	records, err := h.Store.VolumesDue()
	if err != nil {
		return err
	}
	return host.Each(records, func(v *store.Volume) error {
		if !belongsTo(set, v.Spec) {
			return nil
		}
		return host.About(node.Subject(v.Spec.ID), forceDown(ctx, h, v.Spec.ID, node.ForceDriver))
	})
}

func belongsTo(set *manifest.Set, spec volume.Spec) bool {
	if spec.Pod != nil {
		return slices.ContainsFunc(set.Pods, func(pod *corev1.Pod) bool {
			return pod.Namespace == spec.Pod.Namespace && pod.Name == spec.Pod.Name
		})
	}
	isItsPV := func(pv *corev1.PersistentVolume) bool { return pv.Name == spec.Name }
	isItsClaim := func(claim *corev1.PersistentVolumeClaim) bool { return claim.Namespace+"/"+claim.Name == spec.Claim }
	return slices.ContainsFunc(set.PVs, isItsPV) || slices.ContainsFunc(set.Claims, isItsClaim)
}
