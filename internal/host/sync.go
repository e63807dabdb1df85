package host

import (
	"cmp"
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func ownsPods(owner volume.Owner) bool {
	return owner == volume.OwnerApply || owner == volume.OwnerRun || owner == volume.OwnerDocker
}

func (h *Host) volumeTask(id volume.ID, f func(context.Context, volume.ID) error) task {
	return task{
		node.Subject(id),
		store.VolumeLock,
		string(id),
		func(ctx context.Context) error { return about(node.Subject(id), f(ctx, id)) },
	}
}

// Sync does, once, whatever any object needs. It leaves alone what another
// process is working on, and every use that is not this machine's own.
func (h *Host) Sync(ctx context.Context) error {
	defer h.Node.Store.Announce()
	errDiscovery := h.discover(ctx)
	a, err := h.planSync()
	if err != nil {
		return err
	}
	// What one task waits for, another may bring, and the lock that it finds taken may
	// be another's. So those go again.
	var waiting []task
	var mu sync.Mutex
	first := func(t task) error {
		if !h.store.Locked(t.scope, t.name) {
			if err := t.run(ctx); reasonFor(err) != reasonWaiting {
				return err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		waiting = append(waiting, t)
		return nil
	}
	errFirst := each(a.tasks, first)
	failure := join(errDiscovery, errFirst, h.runFree(ctx, waiting), h.runFree(ctx, a.checks), h.mendVolumes(ctx))
	return join(failure, h.brokenVolumes(failure))
}

// runFree runs the tasks whose locks are free before any of them begins.
func (h *Host) runFree(ctx context.Context, tasks []task) error {
	tasks = slices.DeleteFunc(tasks, func(t task) bool {
		taken := h.store.Locked(t.scope, t.name)
		if taken {
			h.to.Note(t.subject + ": another berth process is working on it")
		}
		return taken
	})
	return each(tasks, func(t task) error {
		if t.scope == store.PodLock { // a pod without its volumes is a failure
			return t.run(ctx)
		}
		return h.noteWaiting(t.run(ctx))
	})
}

// expire deletes the volumes whose time is up. A failure is theirs, not the command's.
func (h *Host) expire(ctx context.Context) {
	if err := h.Node.Expire(ctx); err != nil {
		h.to.Note(err.Error())
	}
}

// unblock gives another try to the claims and pods that wait for an object.
// Their failures go into their status.
func (h *Host) unblock(ctx context.Context) {
	claims, errClaims := store.Claims.WithReason(h.store.Tx, reasonWaiting)
	errRetry := each(claims, func(claim *corev1.PersistentVolumeClaim) error {
		if h.store.Locked(store.ClaimLock, string(claim.UID)) {
			return nil
		}
		return h.settleClaim(ctx, claim)
	})
	h.noteStoreFailure(errRetry)
	pods, errPods := store.Pods.WithReason(h.store.Tx, reasonWaiting)
	if err := cmp.Or(errClaims, errPods); err != nil {
		h.to.Note("claims and pods that wait were not tried again: " + err.Error())
	}
	errRetry = each(pods, func(pod *corev1.Pod) error {
		if ownerOf(pod) != volume.OwnerApply || h.store.Locked(store.PodLock, string(pod.UID)) {
			return nil
		}
		return h.settlePod(ctx, pod)
	})
	h.noteStoreFailure(errRetry)
}
