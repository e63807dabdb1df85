package host

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// checkUp is what `serve` does from time to time, for the troubles of which the kernel
// tells nobody. It mends what `sync` would.
func (h *Host) checkUp(ctx context.Context) error {
	errVolumes := h.mendVolumes(ctx)
	errPods := h.remountOrphans(ctx)
	if len(h.cfg.Discovery) == 0 {
		return join(errVolumes, errPods)
	}
	return join(errVolumes, errPods, h.discover(ctx)) // a free disk may have been resized
}

func (h *Host) mendVolumes(ctx context.Context) error {
	ids, err := h.store.VolumeIDs()
	return join(err, each(ids, func(id volume.ID) error {
		_, err := h.Node.Mend(ctx, id)
		return about(node.Subject(id), err)
	}))
}

// remountOrphans mounts anew the volumes of applied pods whose FUSE daemon has ended.
func (h *Host) remountOrphans(ctx context.Context) error {
	pods, err := store.Pods.List(h.store.Tx)
	return join(err, each(pods, func(pod *corev1.Pod) error {
		records, err := h.store.VolumesOfPod(string(pod.UID))
		if err != nil || ownerOf(pod) != volume.OwnerApply || h.store.Locked(store.PodLock, string(pod.UID)) {
			return err
		}
		for _, u := range usesOf(pod, records) {
			if mount.Orphaned(u.Dir()) {
				return h.settlePod(ctx, pod)
			}
		}
		return nil
	}))
}

// brokenVolumes fails for each mounted volume that no longer works, unless its fault is among the earlier failures.
func (h *Host) brokenVolumes(earlierFailures error) error {
	records, err := h.store.Volumes()
	records = slices.DeleteFunc(records, func(v *store.Volume) bool {
		return !slices.ContainsFunc(v.Reported, volume.FaultReason.Broken)
	})
	return join(err, each(records, func(v *store.Volume) error {
		faults := h.Node.Inspect.Faults(v)
		if len(faults) == 0 || !faults[0].Reason.Broken() {
			return nil
		}
		worst := node.FaultError{Volume: v.Spec.ID, Fault: faults[0]}
		if errors.Is(earlierFailures, worst) {
			return nil
		}
		return about(node.Subject(v.Spec.ID), worst)
	}))
}

func (h *Host) reconcileVolume(ctx context.Context, id volume.ID) error {
	return h.Node.Reconcile(ctx, id, node.ReconcileOptions{})
}
