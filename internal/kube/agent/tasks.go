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
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// errOver means that an assignment no longer asks for what was to be done.
var errOver = errors.New("the assignment has changed")

// edit stores a change to an assignment's status, and returns the assignment as
// stored. The write is conditional, so what change saw was true at that moment.
func (a *agent) edit(
	ctx context.Context,
	from *api.Assignment,
	change func(*api.Assignment) error,
) (*api.Assignment, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for now := from.Copy(); ; {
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
	case job.Spec.Task == api.Report:
		return ignoreOver(a.report(ctx, job))
	case job.Spec.Volume == nil:
		return errors.New("it names no volume")
	}
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(job.Spec.Volume.ID))
	if err != nil {
		return err
	}
	defer held.Release()
	if job.Spec.Task.Attachment() {
		return ignoreOver(a.attachment(ctx, job))
	}
	ctx, ended := a.whileAssigned(ctx, job.UID)
	defer ended()
	var touched bool
	job, err = a.edit(ctx, job, func(now *api.Assignment) error {
		if outcome := now.Outcome(); outcome == api.Done || outcome == api.Deferred {
			return errOver
		}
		touched, now.Status.Touched = now.Status.Touched, true
		if now.Outcome() == api.Pending { // else the last failure stays in sight
			now.Status.ObservedGeneration, now.Status.Result, now.Status.Message = now.Generation, api.Working, ""
		}
		return nil
	})
	if err != nil {
		return ignoreOver(err)
	}
	defer a.refresh()
	answer, failure := a.perform(ctx, job)
	answer.Touched = touched || !errors.Is(failure, volume.ErrRefused)
	if err := a.answer(ctx, job, failure, func(s *api.Status) { *s = answer }); err != nil {
		return ignoreOver(err)
	}
	if answer.Result == api.Waiting {
		return errors.New(answer.Message)
	}
	return failure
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
func (a *agent) answer(ctx context.Context, job *api.Assignment, failure error, fill func(*api.Status)) error {
	for {
		_, err := a.edit(ctx, job, func(now *api.Assignment) error {
			s := &now.Status
			s.Result, s.Message = "", ""
			fill(s)
			s.ObservedGeneration, s.Result = job.Generation, cmp.Or(s.Result, api.Done)
			if errors.Is(failure, volume.ErrNoSpace) {
				s.Result, s.Message = api.NoSpace, failure.Error()
			} else if failure != nil {
				s.Result, s.Message = api.Failed, failure.Error()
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

func (a *agent) perform(ctx context.Context, job *api.Assignment) (answer api.Status, err error) {
	spec, v := job.Spec, job.Spec.Volume
	switch spec.Task {
	case api.Provision:
		return a.provision(ctx, v)
	case api.Grow:
		return a.grow(ctx, v, job.Outcome() == api.Waiting)
	case api.Delete:
		return answer, a.delete(ctx, v)
	case api.Wipe:
		return answer, a.wipe(ctx, v)
	case api.Fence:
		return answer, a.m.DetachFrom(ctx, v.Spec, spec.From)
	default:
		return answer, fmt.Errorf("this agent does not know the task %s; upgrade it", spec.Task)
	}
}

func (a *agent) provision(ctx context.Context, v *api.Volume) (answer api.Status, err error) {
	if err := a.m.CheckClass(ctx, v.Spec, v.Wipe); err != nil {
		return answer, volume.Errorf(volume.ErrRefused, "%w", err)
	}
	if v.Pooled {
		if err := a.checkAdoption(v.Spec); err != nil {
			return answer, err
		}
		loop.Prepare() // its pod is about to come
	}
	a.mu.Lock()
	a.notes[v.ID] = nil
	a.mu.Unlock()
	record, err := a.m.Create(ctx, v.Spec)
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
	return api.Status{Capacity: record.Facts.Capacity, Kept: record.Facts.Kept, Message: strings.Join(notes, "; ")}, nil
}

func (a *agent) grow(ctx context.Context, v *api.Volume, deviceDone bool) (answer api.Status, err error) {
	record, err := a.m.GrowShared(ctx, v.Spec, v.GrowTo, deviceDone)
	if err != nil {
		return answer, err
	}
	answer.Capacity = record.Facts.Capacity
	if record.Growth == nil {
		return answer, nil
	}
	answer.Result, answer.Message = api.Deferred, record.Growth.Waiting
	if record.Plan.OnNode || len(record.Uses) > 0 {
		answer.Result = api.Waiting
	}
	return answer, nil
}

func (a *agent) delete(ctx context.Context, v *api.Volume) error {
	if err := a.m.ReleaseStale(ctx, v.ID, volume.OwnerCSI); err != nil {
		return err
	}
	var wipe node.Wipe
	if v.Wipe != "" && v.Wipe != volume.WipeRemove {
		wipe = func(ctx context.Context, path string) error {
			return a.onHost(func() error { return a.disks.Wipe(ctx, disks.Wipe{Path: path, PV: v.PV, Method: v.Wipe}) })
		}
	}
	return a.m.Destroy(ctx, v.Spec, v.Kept, wipe)
}
