package host

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A task is the work that one object needs.
type task struct {
	subject string
	scope   store.Scope // with name, the lock that the work takes first
	name    string
	run     func(context.Context) error
}

// An agenda is all that the machine needs at one moment.
type agenda struct {
	tasks    []task
	runs     []*corev1.Pod // of live `berth run` commands
	attached []task        // checks that attachments still stand, and that volumes are healthy
	expiry   time.Time     // the next one
}

// plan reads the store and asks the kernel. A thorough plan also revisits pods
// that look ready, which finds mounts whose FUSE daemon has died.
func (h *Host) plan(thorough bool) (agenda, error) {
	var a agenda
	pods, errPods := store.Pods.List(h.store.Tx)
	claims, errClaims := store.Claims.List(h.store.Tx)
	pvs, errPVs := store.PVs.Mentioning(h.store.Tx, `"claimRef"`)
	records, errRecords := h.store.Volumes()
	if err := cmp.Or(errPods, errClaims, errPVs, errRecords); err != nil {
		return a, err
	}
	for _, pod := range pods {
		if over := h.over(
			pod,
		); over ||
			ownerOf(pod) == volume.OwnerApply && (thorough || pod.Status.Message != "" || !h.ready(pod)) {
			a.tasks = append(
				a.tasks,
				task{
					store.Pods.Subject(pod),
					store.PodLock,
					string(pod.UID),
					func(ctx context.Context) error { return h.settlePod(ctx, pod) },
				},
			)
		} else if ownerOf(
			pod,
		) == volume.OwnerRun {
			a.runs = append(a.runs, pod)
		}
	}
	for _, claim := range claims {
		if claim.DeletionTimestamp != nil || resizing(claim) {
			a.tasks = append(
				a.tasks,
				task{
					store.Claims.Subject(claim),
					store.ClaimLock,
					string(claim.UID),
					func(ctx context.Context) error { return h.settleClaim(ctx, claim) },
				},
			)
		}
	}
	for _, pv := range pvs {
		if toReclaim(pv) && pv.Status.Phase != corev1.VolumeFailed { // which was told that its data stays
			a.tasks = append(
				a.tasks,
				task{
					store.PVs.Subject(pv),
					store.PVLock,
					string(pv.UID),
					func(ctx context.Context) error { return h.reclaim(ctx, pv) },
				},
			)
		}
	}
	for _, v := range records {
		_, due := v.Due()
		if v.Lingers() {
			staged, _ := mount.Is(h.Node.Inspect.StagePath(v.Spec))
			due = !staged
			if a.expiry.IsZero() || v.Expires.Before(a.expiry) {
				a.expiry = v.Expires
			}
		}
		// A released use of a pod here is that pod's task.
		if due && !slices.ContainsFunc(v.Uses, func(u *store.Use) bool { return u.Released && ownsPods(u.Owner) }) {
			a.tasks = append(a.tasks, h.volumeTask(v.Spec.ID, h.reconcileVolume))
		} else if v.Attach != store.Undone && !v.Facts.NothingAttached {
			a.attached = append(a.attached, h.volumeTask(v.Spec.ID, h.Node.Reattach))
		}
	}
	if !thorough && len(records)+len(h.cfg.Discovery) > 0 {
		a.attached = append(a.attached, task{"health", store.NodeLock, "health", h.checkUp})
	}
	return a, nil
}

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
	a, err := h.plan(true)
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
	failure := join(errDiscovery, errFirst, h.runFree(ctx, waiting), h.runFree(ctx, a.attached), h.mendVolumes(ctx))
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
	const sieve = `"reason":"` + reasonWaiting + `"`
	claims, errClaims := store.Claims.Mentioning(h.store.Tx, sieve)
	_ = each(claims, func(claim *corev1.PersistentVolumeClaim) error {
		if h.store.Locked(store.ClaimLock, string(claim.UID)) {
			return nil
		}
		return h.settleClaim(ctx, claim)
	})
	pods, errPods := store.Pods.Mentioning(h.store.Tx, sieve)
	if err := cmp.Or(errClaims, errPods); err != nil {
		h.to.Note("claims and pods that wait were not tried again: " + err.Error())
	}
	_ = each(pods, func(pod *corev1.Pod) error {
		if ownerOf(pod) != volume.OwnerApply || h.store.Locked(store.PodLock, string(pod.UID)) {
			return nil
		}
		return h.settlePod(ctx, pod)
	})
}
