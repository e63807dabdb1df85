// Package boot is the work of berth-mounts.service. That unit starts after the local filesystems and before any
// ordinary service, and so it stops after those services and before those filesystems are unmounted. Without it,
// systemd would not know that a volume has to be unmounted before the disk that holds its pool.
package boot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Retry calls f once a second until it succeeds, or until the time is up. While a machine boots, drives appear and
// are mounted in no fixed order.
func Retry(ctx context.Context, patience time.Duration, f func() (final bool, err error)) error {
	deadline := time.Now().Add(patience)
	for {
		if final, err := f(); err == nil || final || !time.Now().Before(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// Mount mounts the pools' drives, and those volumes at fixed paths that are stored on this machine. The others need
// the network, and are left to `berth serve`.
func Mount(ctx context.Context, h *host.Host, patience time.Duration) error {
	defer h.Store.NotifyChanged()
	return Retry(ctx, patience, func() (final bool, err error) {
		errPools := reconcile.MountPools(ctx, h)
		mounts, err := host.FixedMounts(h.Store.Tx)
		if err != nil {
			return true, err
		}
		failure := host.Join(errPools, host.Each(mounts, func(m host.FixedMount) error {
			records, err := h.Store.VolumesOfPod(string(m.Pod.UID))
			if err != nil || slices.ContainsFunc(records, needsNetwork) || !host.OwnerOf(m.Pod).Lasts() {
				return err
			}
			return reconcile.Pod(ctx, h, m.Pod)
		}))
		return false, failure
	})
}

func needsNetwork(v *store.Volume) bool { return !v.Plan.OnNode }

// Unmount unmounts the volumes that are stored on this machine. It releases none of them, so the next boot finds the
// same records as after a power cut, and mounts them again.
func Unmount(ctx context.Context, h *host.Host) error {
	if h.Store.InCluster() { // Kubelet's pods may still be running.
		return nil
	}
	mounts, failure := host.FixedMounts(h.Store.Tx)
	slices.SortFunc(mounts, func(a, b host.FixedMount) int { return cmp.Compare(b.Path, a.Path) }) // Inner ones first.
	stillAtPath := map[volume.ID]bool{}
	for _, m := range mounts {
		records, err := h.Store.VolumesOfPod(string(m.Pod.UID))
		if err == nil && !slices.ContainsFunc(records, needsNetwork) {
			err = reconcile.HideFixed(h, m)
		}
		for _, v := range records {
			stillAtPath[v.Spec.ID] = stillAtPath[v.Spec.ID] || err != nil
		}
		failure = host.Join(failure, host.About(m.Path, err))
	}
	records, err := h.Store.Volumes()
	return host.Join(failure, err, host.Each(records, func(v *store.Volume) error {
		if !v.Plan.OnNode || v.Stage.Progress == store.NotDone || stillAtPath[v.Spec.ID] {
			return nil
		}
		return host.About(node.Subject(v.Spec.ID), h.Node.Suspend(ctx, v.Spec.ID))
	}))
}
