package host

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file works out what each object needs, from the store and the kernel. It changes nothing.

// A task is the work that one object needs.
type task struct {
	subject string
	scope   store.Scope // with name, the lock that the work takes first
	name    string
	run     func(context.Context) error
}

// An agenda is all that one object needs, or all that the machine does, at one moment.
type agenda struct {
	tasks  []task
	runs   []*corev1.Pod // of live `berth run` commands
	checks []task        // to be repeated from time to time, such as whether an attachment still stands
	expiry time.Time     // the next one
}

func (a *agenda) add(other agenda) {
	a.tasks = append(a.tasks, other.tasks...)
	a.runs = append(a.runs, other.runs...)
	a.checks = append(a.checks, other.checks...)
	a.expiry = earlier(a.expiry, other.expiry)
}

// earlier returns the earlier of two times. The zero time stands for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// An inventory is everything in the store that can need work.
type inventory struct {
	pods    []*corev1.Pod
	claims  []*corev1.PersistentVolumeClaim
	pvs     []*corev1.PersistentVolume
	volumes []*store.Volume
}

func (h *Host) readInventory() (all inventory, err error) {
	if all.pods, err = store.Pods.List(h.store.Tx); err != nil {
		return all, err
	}
	if all.claims, err = store.Claims.List(h.store.Tx); err != nil {
		return all, err
	}
	if all.pvs, err = store.PVs.List(h.store.Tx); err != nil {
		return all, err
	}
	all.volumes, err = h.store.Volumes()
	return all, err
}

// planSync returns the agenda of `berth sync`. That also revisits the pods that look ready, which finds
// mounts whose FUSE daemon has died.
func (h *Host) planSync() (agenda, error) {
	var a agenda
	all, err := h.readInventory()
	if err != nil {
		return a, err
	}
	for _, pod := range all.pods {
		if ownerOf(pod) == volume.OwnerApply || h.over(pod) {
			a.tasks = append(a.tasks, h.podTask(pod))
		}
	}
	for _, claim := range all.claims {
		a.add(h.planClaim(claim))
	}
	for _, pv := range all.pvs {
		a.add(h.planPV(pv))
	}
	for _, v := range all.volumes {
		a.add(h.planVolume(v))
	}
	return a, nil
}

// planPod returns what `serve` must do for a pod.
func (h *Host) planPod(pod *corev1.Pod) (a agenda) {
	owner := ownerOf(pod)
	lacksVolumes := owner == volume.OwnerApply && (pod.Status.Message != "" || !h.ready(pod))
	if lacksVolumes || h.over(pod) {
		a.tasks = []task{h.podTask(pod)}
	} else if owner == volume.OwnerRun {
		a.runs = []*corev1.Pod{pod}
	}
	if owner == volume.OwnerDocker && countOf(pod).mayBeAbandoned() {
		name := pod.Name
		release := func(ctx context.Context) error { return h.releaseIfAbandoned(ctx, name) }
		a.checks = []task{{store.Pods.Subject(pod), store.RunLock, name, release}}
	}
	return a
}

func (h *Host) podTask(pod *corev1.Pod) task {
	settle := func(ctx context.Context) error { return h.settlePod(ctx, pod) }
	return task{store.Pods.Subject(pod), store.PodLock, string(pod.UID), settle}
}

func (h *Host) planClaim(claim *corev1.PersistentVolumeClaim) agenda {
	if claim.DeletionTimestamp == nil && !resizing(claim) {
		return agenda{}
	}
	settle := func(ctx context.Context) error { return h.settleClaim(ctx, claim) }
	return agenda{tasks: []task{{store.Claims.Subject(claim), store.ClaimLock, string(claim.UID), settle}}}
}

// planPV leaves a Failed PV alone, since its user was told that its data stays.
func (h *Host) planPV(pv *corev1.PersistentVolume) agenda {
	if pv.Spec.ClaimRef == nil || !toReclaim(pv) || pv.Status.Phase == corev1.VolumeFailed {
		return agenda{}
	}
	reclaim := func(ctx context.Context) error { return h.reclaim(ctx, pv) }
	return agenda{tasks: []task{{store.PVs.Subject(pv), store.PVLock, string(pv.UID), reclaim}}}
}

func (h *Host) planVolume(v *store.Volume) (a agenda) {
	_, due := v.Due()
	if v.Lingers() {
		staged, _ := mount.Is(h.Node.Inspect.StagePath(v.Spec))
		due, a.expiry = !staged, v.Expires
	}
	// A released use of a pod here is that pod's task.
	leftToPod := slices.ContainsFunc(v.Uses, func(u *store.Use) bool { return u.Released && ownsPods(u.Owner) })
	if due && !leftToPod {
		a.tasks = []task{h.volumeTask(v.Spec.ID, h.reconcileVolume)}
	} else if v.Attach != store.Undone && !v.Facts.NothingAttached {
		a.checks = []task{h.volumeTask(v.Spec.ID, h.Node.Reattach)}
	}
	return a
}
