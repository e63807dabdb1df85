package reconcile

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/schedule"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
)

// This file works out what each object needs, from the store and the kernel. It changes nothing.

// A Task is the work that one object needs.
type Task struct {
	Subject string
	// Scope and Name identify the lock that Run takes first.
	Scope store.Scope
	Name  string
	Run   func(context.Context) error
}

// MayTakeHours reports whether the task is a move or a schedule's run. No workload needs those to have ended.
func (t Task) MayTakeHours() bool {
	return t.Scope == store.OperationLock || t.Scope == store.NodeLock && schedule.IsLock(t.Name)
}

// An Agenda is all that one object needs, or all that the machine does, at one moment.
type Agenda struct {
	Tasks []Task
	// Checks are to be repeated from time to time. One example is whether an attachment still stands.
	Checks []Task
	// Runs are the pods of the `berth run` commands that are alive.
	Runs []*corev1.Pod
	// Expiry is when the next lingering volume is to be deleted or the next schedule is due, or zero.
	Expiry time.Time
}

// Add merges another agenda into this one.
func (a *Agenda) Add(other Agenda) {
	a.Tasks = append(a.Tasks, other.Tasks...)
	a.Checks = append(a.Checks, other.Checks...)
	a.Runs = append(a.Runs, other.Runs...)
	a.Expiry = Earlier(a.Expiry, other.Expiry)
}

// Earlier returns the earlier of two times. The zero time stands for never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// An Inventory is everything in the store that can need work.
type Inventory struct {
	Pods    []*corev1.Pod
	Claims  []*corev1.PersistentVolumeClaim
	PVs     []*corev1.PersistentVolume
	Volumes []*store.Volume
}

// ReadInventory reads all of it.
func ReadInventory(h *host.Host) (all Inventory, err error) {
	if all.Pods, err = store.Pods.List(h.Store.Tx); err != nil {
		return all, err
	}
	if all.Claims, err = store.Claims.List(h.Store.Tx); err != nil {
		return all, err
	}
	if all.PVs, err = store.PVs.List(h.Store.Tx); err != nil {
		return all, err
	}
	all.Volumes, err = h.Store.Volumes()
	return all, err
}

// planSync returns the agenda of `berth sync`. That also revisits the pods that look ready, which finds mounts whose
// FUSE daemon has died.
func planSync(h *host.Host) (Agenda, error) {
	var a Agenda
	all, err := ReadInventory(h)
	if err != nil {
		return a, err
	}
	for _, pod := range all.Pods {
		if host.OwnerOf(pod).Lasts() || h.PodTerminated(pod) {
			a.Tasks = append(a.Tasks, PodTask(h, pod))
		} else {
			a.Checks = append(a.Checks, ProjectionChecks(h, pod)...)
		}
	}
	for _, claim := range all.Claims {
		a.Add(PlanClaim(h, claim))
	}
	for _, pv := range all.PVs {
		a.Add(PlanPV(h, pv))
	}
	for _, v := range all.Volumes {
		a.Add(PlanVolume(h, v))
	}
	return a, nil
}

// PodTask returns the task that reconciles a pod.
func PodTask(h *host.Host, pod *corev1.Pod) Task {
	run := func(ctx context.Context) error { return Pod(ctx, h, pod) }
	return Task{store.Pods.Subject(pod), store.PodLock, string(pod.UID), run}
}

// PlanClaim returns what a claim needs.
func PlanClaim(h *host.Host, claim *corev1.PersistentVolumeClaim) Agenda {
	if claim.DeletionTimestamp == nil && !policy.OneMachine.NeedsGrowth(claim) && !LacksProtection(h, claim) {
		return Agenda{}
	}
	run := func(ctx context.Context) error { return Claim(ctx, h, claim) }
	return Agenda{Tasks: []Task{{store.Claims.Subject(claim), store.ClaimLock, string(claim.UID), run}}}
}

// PlanPV returns what a PV needs. It leaves a Failed PV alone, since its user was told that its data stays.
func PlanPV(h *host.Host, pv *corev1.PersistentVolume) Agenda {
	if pv.Spec.ClaimRef == nil || !policy.OneMachine.MustReclaim(pv) || pv.Status.Phase == corev1.VolumeFailed {
		return Agenda{}
	}
	run := func(ctx context.Context) error { return PV(ctx, h, pv) }
	return Agenda{Tasks: []Task{{store.PVs.Subject(pv), store.PVLock, string(pv.UID), run}}}
}

// PlanVolume returns what a volume needs apart from the objects that use it.
func PlanVolume(h *host.Host, v *store.Volume) (a Agenda) {
	id := v.Spec.ID
	task := func(run func(context.Context) error) []Task {
		named := func(ctx context.Context) error { return host.About(node.Subject(id), run(ctx)) }
		return []Task{{node.Subject(id), store.VolumeLock, string(id), named}}
	}
	_, due := v.Due()
	if v.Lingers() {
		staged, _ := mount.Is(h.Node.Inspect.StagePath(v.Spec)) // If that is unknown, the manager has a look.
		due, a.Expiry = !staged, v.Expires
	}
	if due && !slices.ContainsFunc(v.Uses, isLeftToItsPod) {
		a.Tasks = task(func(ctx context.Context) error { return h.Node.Reconcile(ctx, id, node.ReconcileOptions{}) })
	} else if v.Attach != store.NotDone && !v.DriverState.NothingAttached {
		a.Checks = task(func(ctx context.Context) error { return h.Node.Reattach(ctx, id) })
	}
	return a
}

// isLeftToItsPod reports whether a use was released by one of this machine's pods, whose task then takes it down.
func isLeftToItsPod(u *store.Use) bool { return u.Released && u.Owner.HasPods() }
