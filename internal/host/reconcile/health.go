package reconcile

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// CheckHealth looks for the troubles of which the kernel tells nobody, and repairs what it can. `berth serve` calls it
// from time to time.
func CheckHealth(ctx context.Context, h *host.Host) error {
	errVolumes := host.Join(FillPools(h), h.Node.MeasureSharedSpace(ctx, node.SharedSpaceMaxAge), repairVolumes(ctx, h))
	errPods := remountDeadFUSE(ctx, h)
	if len(h.Config.Discovery) == 0 {
		return host.Join(errVolumes, errPods)
	}
	return host.Join(errVolumes, errPods, Discover(ctx, h)) // A free disk may have been resized.
}

func repairVolumes(ctx context.Context, h *host.Host) error {
	ids, err := h.Store.VolumeIDs()
	if err != nil {
		return err
	}
	return host.Each(ids, func(id volume.ID) error {
		_, err := h.Node.Repair(ctx, id)
		return host.About(node.Subject(id), err)
	})
}

// remountDeadFUSE mounts anew the volumes of applied pods whose FUSE daemon has ended.
func remountDeadFUSE(ctx context.Context, h *host.Host) error {
	pods, err := store.Pods.List(h.Store.Tx)
	if err != nil {
		return err
	}
	return host.Each(pods, func(pod *corev1.Pod) error {
		records, err := h.Store.VolumesOfPod(string(pod.UID))
		if err != nil || !host.OwnerOf(pod).Lasts() || h.Store.Locked(store.PodLock, string(pod.UID)) {
			return err
		}
		for _, u := range host.UsesOf(pod, records) {
			if mount.Orphaned(u.Dir()) {
				return Pod(ctx, h, pod)
			}
		}
		return nil
	})
}

// brokenVolumes fails for each mounted volume that no longer works, unless its fault is among the earlier failures.
func brokenVolumes(h *host.Host, earlierFailures error) error {
	records, err := h.Store.Volumes()
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(v *store.Volume) bool {
		return !slices.ContainsFunc(v.Reported, volume.FaultReason.Broken)
	})
	return host.Each(records, func(v *store.Volume) error {
		faults := h.Node.Inspect.Faults(v)
		if len(faults) == 0 || !faults[0].Reason.Broken() {
			return nil
		}
		worst := node.FaultError{Volume: v.Spec.ID, Fault: faults[0]}
		if errors.Is(earlierFailures, worst) {
			return nil
		}
		return host.About(node.Subject(v.Spec.ID), worst)
	})
}
