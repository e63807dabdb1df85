package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// errOver means that an assignment no longer asks for what was to be done.
var errOver = errors.New("the assignment has changed")

// edit stores a change to an assignment's status, and returns the assignment as
// stored. The write is conditional, so what change saw was true at that moment.
func (a *agent) edit(
	ctx context.Context,
	from *berthv1.Assignment,
	change func(*berthv1.Assignment) error,
) (*berthv1.Assignment, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for now := from.DeepCopy(); ; {
		if err := change(now); err != nil {
			return nil, err
		}
		stored, err := a.client.Assignments.UpdateStatus(ctx, now, metav1.UpdateOptions{})
		if apierrors.IsConflict(err) {
			if now, err = a.client.Assignments.Get(
				ctx,
				from.Name,
				metav1.GetOptions{},
			); err == nil &&
				now.UID == from.UID {
				continue
			} else if err == nil {
				return nil, errOver
			}
		}
		if apierrors.IsNotFound(err) {
			return nil, errOver
		}
		return stored, err
	}
}

func ignoreOver(err error) error {
	if errors.Is(err, errOver) {
		return nil
	}
	return err
}

// carryOut does what one assignment asks. An error has it tried again.
func (a *agent) carryOut(ctx context.Context, name string) error {
	job := a.assignments.Get(name)
	switch {
	case job == nil:
		return nil
	case job.Spec.CheckUnderstood() != nil:
		return ignoreOver(a.refuse(ctx, job))
	case job.Spec.Task == berthv1.Report:
		return ignoreOver(a.report(ctx, job))
	case job.Spec.Volume == nil:
		return errors.New("it names no volume")
	}
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(job.Spec.Volume.ID))
	if err != nil {
		return err
	}
	defer held.Release()
	if job.Spec.Task.IsAttachment() {
		return ignoreOver(a.attachment(ctx, job))
	}
	ctx, ended := a.whileAssigned(ctx, job.UID)
	defer ended()
	var touched bool
	job, err = a.edit(ctx, job, func(now *berthv1.Assignment) error {
		if now.Finished() {
			return errOver
		}
		if now.Spec.CheckUnderstood() != nil { // The change to the spec queues it again, to be refused.
			return errOver
		}
		touched, now.Status.MayHaveSideEffects = now.Status.MayHaveSideEffects, true
		if now.Outcome() == berthv1.Pending { // else the last failure stays in sight
			now.Status.ObservedGeneration, now.Status.Result, now.Status.Message = now.Generation, berthv1.Working, ""
		}
		return nil
	})
	if err != nil {
		return ignoreOver(err)
	}
	defer a.refresh()
	answer, failure := a.perform(ctx, job)
	answer.MayHaveSideEffects = touched || !errors.Is(failure, volume.ErrRefused)
	if err := a.answer(ctx, job, failure, func(s *berthv1.Status) { *s = answer }); err != nil {
		return ignoreOver(err)
	}
	if answer.Result == berthv1.Waiting {
		return errors.New(answer.Message)
	}
	return failure
}

// refuse answers an assignment whose spec this agent does not fully understand. The rest of the status stays, since a
// newer agent may have begun the task, and so does the result if that agent has finished it.
func (a *agent) refuse(ctx context.Context, job *berthv1.Assignment) error {
	if job.Spec.Task != berthv1.Report && job.Finished() {
		return nil
	}
	return a.answer(ctx, job, job.Spec.CheckUnderstood(), func(s *berthv1.Status) {
		if job.Spec.Task == berthv1.Report {
			s.Features = berthv1.AllFeatures() // The controller then leaves out what this agent does not know.
		}
	})
}

// whileAssigned returns a context that ends if the assignment is deleted.
func (a *agent) whileAssigned(ctx context.Context, uid types.UID) (context.Context, func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, stop := context.WithCancel(ctx)
	a.stops[uid] = stop
	return ctx, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		stop()
		delete(a.stops, uid)
	}
}

// answer stores how a task ended. It outlasts an API server that is away, so that
// hours of wiping are not repeated for want of one write.
func (a *agent) answer(ctx context.Context, job *berthv1.Assignment, failure error, fill func(*berthv1.Status)) error {
	for {
		_, err := a.edit(ctx, job, func(now *berthv1.Assignment) error {
			s := &now.Status
			s.Result, s.Message = "", ""
			fill(s)
			s.ObservedGeneration, s.Result = job.Generation, cmp.Or(s.Result, berthv1.Done)
			if errors.Is(failure, volume.ErrNoSpace) {
				s.Result, s.Message = berthv1.NoSpace, failure.Error()
			} else if failure != nil {
				s.Result, s.Message = berthv1.Failed, failure.Error()
			}
			return nil
		})
		if err == nil || errors.Is(err, errOver) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(2 * time.Second):
		}
	}
}

func (a *agent) perform(ctx context.Context, job *berthv1.Assignment) (answer berthv1.Status, err error) {
	spec, v := job.Spec, job.Spec.Volume
	switch spec.Task {
	case berthv1.Provision:
		return a.provision(ctx, v)
	case berthv1.Grow:
		return a.grow(ctx, v, job.Outcome() == berthv1.Waiting)
	case berthv1.Delete:
		return answer, a.delete(ctx, v)
	case berthv1.Wipe:
		wipe := func(ctx context.Context, op *operation.Operation) error { return a.wipe(ctx, op, v) }
		return answer, a.m.Operations.Run(ctx, operation.Wipe, v.ID, wipe)
	case berthv1.Fence:
		return answer, a.m.Fence(ctx, api.SpecFromV1(v.VolumeSpec), spec.From)
	default:
		return answer, fmt.Errorf("%s is not a one-off task", spec.Task)
	}
}

func (a *agent) provision(ctx context.Context, v *berthv1.Volume) (answer berthv1.Status, err error) {
	if err := a.m.Inspect.CheckClass(ctx, api.SpecFromV1(v.VolumeSpec), v.Wipe); err != nil {
		return answer, volume.Errorf(volume.ErrRefused, "%w", err)
	}
	if v.Pooled {
		if err := a.checkAdoption(api.SpecFromV1(v.VolumeSpec)); err != nil {
			return answer, err
		}
		loop.Prepare() // its pod is about to come
	}
	a.mu.Lock()
	a.notes[v.ID] = nil
	a.mu.Unlock()
	record, err := a.m.Provision(ctx, node.InCluster(api.SpecFromV1(v.VolumeSpec)))
	a.mu.Lock()
	defer a.mu.Unlock()
	defer delete(a.notes, v.ID)
	if err != nil {
		return answer, err
	}
	var notes []string
	for _, e := range a.notes[v.ID] {
		notes = append(notes, e.Message)
	}
	answer.Capacity, answer.VolumeContext = record.Facts.Capacity, record.Facts.Kept
	answer.Message = strings.Join(notes, "; ")
	return answer, nil
}

func (a *agent) grow(ctx context.Context, v *berthv1.Volume, deviceDone bool) (answer berthv1.Status, err error) {
	record, err := a.m.Grow(ctx, node.InCluster(api.SpecFromV1(v.VolumeSpec)), node.GrowOptions{Size: v.GrowTo, DeviceDone: deviceDone})
	if err != nil {
		return answer, err
	}
	answer.Capacity = record.Facts.Capacity
	if record.Growth == nil {
		return answer, nil
	}
	answer.Result, answer.Message = berthv1.Deferred, record.Growth.Waiting
	if record.Plan.OnNode || len(record.Uses) > 0 {
		answer.Result = berthv1.Waiting
	}
	return answer, nil
}

func (a *agent) delete(ctx context.Context, v *berthv1.Volume) error {
	if err := a.m.Reconcile(ctx, v.ID, node.ReconcileOptions{StaleOwner: volume.OwnerCSI}); err != nil {
		return err
	}
	opts := node.DeleteOptions{Reason: "the controller assigned the deletion of PV " + v.PV, VolumeContext: v.VolumeContext}
	if v.Wipe.Overwrites() {
		opts.Wipe = func(ctx context.Context, op *operation.Operation, path string) error {
			wipe := disks.Wipe{Path: path, PV: v.PV, Method: v.Wipe, Reason: opts.Reason}
			return a.onHost(func() error { return a.disks.Wipe(ctx, op, wipe) })
		}
	}
	return a.m.Delete(ctx, node.InCluster(api.SpecFromV1(v.VolumeSpec)), opts)
}
