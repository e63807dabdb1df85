// Package reconcile brings one machine's volumes in line with its stored objects. It binds and provisions claims,
// mounts and releases pods, grows and reclaims volumes, and offers disks. Package policy makes the decisions.
//
// [Pod], [Claim] and [PV] each take the object's lock and read the object again, so any process may call them at any
// time, with an object that is out of date.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/store"
)

// Sync does, once, whatever any object needs. It leaves alone what another process is working on, and every use that
// is not this machine's own.
func Sync(ctx context.Context, h *host.Host) error {
	defer h.Store.NotifyChanged()
	errPools := host.Join(MountPools(ctx, h), FillPools(h))
	errThaw := h.Node.FinishSnapshots(ctx) // This comes first, since a volume may still be frozen.
	errDiscovery := Discover(ctx, h)
	agenda, err := planSync(h)
	if err != nil {
		return err
	}
	postponed, errFirstRound := runFirstRound(ctx, h, agenda.Tasks)
	errSecondRound := runUnlocked(ctx, h, postponed)
	errChecks := runUnlocked(ctx, h, agenda.Checks)
	errMoves := resumeMoves(ctx, h)
	errSchedules := runSchedules(ctx, h)
	errSpace := h.Node.MeasureSharedSpace(ctx, 0)
	failure := host.Join(errPools, errThaw, errDiscovery, errFirstRound, errSecondRound, errChecks, errMoves,
		errSchedules, errSpace, repairVolumes(ctx, h))
	return host.Join(failure, brokenVolumes(h, failure))
}

// runFirstRound returns the tasks that deserve a second try. A waiting task may be unblocked by another one in this
// round, and a lock that it finds taken may be held by one.
func runFirstRound(ctx context.Context, h *host.Host, tasks []Task) (postponed []Task, err error) {
	var mu sync.Mutex
	err = host.Each(tasks, func(t Task) error {
		if !h.Store.Locked(t.Scope, t.Name) {
			if err := t.Run(ctx); host.ReasonFor(err) != host.ReasonWaiting {
				return err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		postponed = append(postponed, t)
		return nil
	})
	return postponed, err
}

// runUnlocked runs the tasks whose locks are free before any of them begins.
func runUnlocked(ctx context.Context, h *host.Host, tasks []Task) error {
	tasks = slices.DeleteFunc(tasks, func(t Task) bool {
		taken := h.Store.Locked(t.Scope, t.Name)
		if taken {
			h.Report.Note(t.Subject + ": another berth process is working on it")
		}
		return taken
	})
	return host.Each(tasks, func(t Task) error {
		if t.Scope == store.PodLock { // A pod without its volumes is a failure, even if it only waits.
			return t.Run(ctx)
		}
		return h.NoteIfWaiting(t.Run(ctx))
	})
}

// Change runs a command that changes something, with the upkeep that a machine without a daemon needs. Before it, pools
// are mounted, and interrupted snapshots and volumes whose time is up are deleted. After it, the objects that wait are
// tried again, and a daemon is woken.
func Change(ctx context.Context, h *host.Host, command func() error) error {
	defer h.Store.NotifyChanged()
	if PoolsAwaitDrives(h) {
		_ = MountPools(ctx, h) // A command that needs a missing pool says so itself.
	}
	if err := errors.Join(h.Node.FinishSnapshots(ctx), h.Node.Expire(ctx)); err != nil { // Neither is the command's.
		h.Report.Note(err.Error())
	}
	err := command()
	RetryWaiting(ctx, h)
	return err
}

// RetryWaiting gives another try to the claims and pods that wait for an object. Their failures go into their status.
func RetryWaiting(ctx context.Context, h *host.Host) {
	claims, errClaims := store.Claims.WithReason(h.Store.Tx, host.ReasonWaiting)
	h.NoteStoreFailure(host.Each(claims, func(claim *corev1.PersistentVolumeClaim) error {
		if h.Store.Locked(store.ClaimLock, string(claim.UID)) {
			return nil
		}
		return Claim(ctx, h, claim)
	}))
	pods, errPods := store.Pods.WithReason(h.Store.Tx, host.ReasonWaiting)
	if err := cmp.Or(errClaims, errPods); err != nil {
		h.Report.Note("claims and pods that wait were not tried again: " + err.Error())
	}
	h.NoteStoreFailure(host.Each(pods, func(pod *corev1.Pod) error {
		if !host.OwnerOf(pod).Lasts() || h.Store.Locked(store.PodLock, string(pod.UID)) {
			return nil
		}
		return Pod(ctx, h, pod)
	}))
}
