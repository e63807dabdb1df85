package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A job is the work on one volume while its lock is held.
type job struct {
	*store.Volume
	m     *Manager
	saved []byte // the record as the store has it
	gone  bool   // there is no record
	// stuck is closed when a call that outlived its deadline has returned.
	stuck chan struct{}
	// keepsProblem is set for a job that does not retry whatever failed last.
	keepsProblem bool
	force        Force

	mu     sync.Mutex // a stuck call may still use the journal
	noting sync.Mutex // held while a driver's note reads the record
	calls  []volume.Call
	events []store.Event
}

// with runs f on a volume that is on record.
func (m *Manager) with(ctx context.Context, id volume.ID, f func(*job) error) error {
	return m.locked(ctx, id, func(j *job) error {
		if j.gone {
			return volume.Errorf(errUnknown, "volume %s does not exist", id)
		}
		return f(j)
	})
}

func (m *Manager) locked(ctx context.Context, id volume.ID, f func(*job) error) error {
	if m.Refusal != nil {
		return m.Refusal
	}
	if _, stuck := m.blocked.Load(id); stuck {
		return fmt.Errorf(
			"an earlier step on volume %s is still blocked in the kernel, as by a dead server or drive",
			id,
		)
	}
	held, err := m.Store.Lock(ctx, store.VolumeLock, string(id))
	if err != nil {
		return err
	}
	j := &job{m: m}
	defer func() {
		if j.stuck == nil {
			held.Release()
			return
		}
		m.blocked.Store(id, true)
		go func() { // nothing else may touch the volume while that call can still act
			<-j.stuck
			m.blocked.Delete(id)
			held.Release()
		}()
	}()
	if j.Volume, err = m.Store.Volume(id); errors.Is(err, volume.ErrNotFound) {
		j.Volume, j.gone = &store.Volume{}, true
	} else if err != nil {
		return err
	}
	j.saved, _ = json.Marshal(j.Volume) // plain data always encodes
	err = f(j)
	j.Doing = ""
	if err == nil && !j.keepsProblem && !slices.ContainsFunc(j.Uses, (*store.Use).Unfinished) {
		j.Problem = ""
	}
	return cmp.Or(err, j.save()) // the record is saved after a failure too
}

// save stores the record, with the calls and events that have gathered.
func (j *job) save() error { return j.saveAfter(nil) }

// saveAfter is save, in one transaction with a last look at the store.
func (j *job) saveAfter(look func(store.Tx) error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	now, _ := json.Marshal(j.Volume)
	if (j.gone || bytes.Equal(now, j.saved)) && len(j.calls)+len(j.events) == 0 && look == nil {
		return nil
	}
	err := j.m.Store.Update(func(tx store.Tx) error {
		var errs []error
		if look != nil {
			errs = append(errs, look(tx))
		}
		for _, call := range j.calls {
			errs = append(errs, tx.AddCall(j.Spec.ID, call))
		}
		for _, event := range j.events {
			errs = append(errs, tx.AddEvent(event))
		}
		if !j.gone {
			errs = append(errs, tx.PutVolume(j.Volume))
		}
		return cmp.Or(errs...)
	})
	if err == nil {
		j.saved, j.calls, j.events = now, nil, nil
	}
	return err
}

func (j *job) forget() error {
	j.gone = true
	return j.saveAfter(func(tx store.Tx) error { return tx.DeleteVolume(j.Spec.ID) })
}

func (j *job) event(warning bool, reason, message string) {
	e := store.Event{Subject: Subject(j.Spec.ID), Warning: warning, Reason: reason, Message: message}
	j.mu.Lock()
	j.events = append(j.events, e)
	j.mu.Unlock()
	if j.m.Notify != nil {
		j.m.Notify(j.Volume, e)
	}
}

// journal is a job as a driver sees it during one call.
type journal struct {
	j     *job
	saves chan<- save
	over  <-chan struct{}
}

type save struct {
	facts volume.Facts
	done  chan error
}

// Save hands the facts to the job's own goroutine, which alone touches the record.
func (l journal) Save(facts volume.Facts) error {
	done := make(chan error)
	select {
	case l.saves <- save{facts, done}:
		return <-done
	case <-l.over:
		return context.DeadlineExceeded
	}
}

func (l journal) Called(call volume.Call) {
	l.j.mu.Lock()
	defer l.j.mu.Unlock()
	l.j.calls = append(l.j.calls, call)
}

// Note says nothing once the call has been given up on, since the record may be changing then.
func (l journal) Note(reason, message string) {
	l.j.noting.Lock()
	defer l.j.noting.Unlock()
	select {
	case <-l.over:
	default:
		l.j.event(false, reason, message)
	}
}

// A step is one of the things that a driver is asked to do.
type step string

const (
	stepProvision     step = "provision"
	stepAttach        step = "attach"
	stepStage         step = "stage"
	stepPublish       step = "publish"
	stepOwn           step = "set ownership"
	stepUnpublish     step = "unpublish"
	stepUnstage       step = "unstage"
	stepDetach        step = "detach"
	stepFence         step = "detach from another node"
	stepDelete        step = "delete"
	stepGrowDevice    step = "grow the device"
	stepGrow          step = "grow the filesystem"
	stepGrowUnmounted step = "grow the unmounted filesystem"
	stepLocate        step = "locate"
	stepVerify        step = "verify"
	stepMend          step = "mend"
)

// readOnly steps change nothing, and so need no record of intent.
func (s step) readOnly() bool { return s == stepLocate || s == stepVerify }

// long steps take time in proportion to the data, and so have no deadline.
func (s step) long() bool { return s == stepOwn || s == stepGrowUnmounted }

// grace is how long a call gets to notice that its deadline has passed.
const grace = time.Second

// do records the intent, and has the driver take one step. D is the ability
// that the step needs.
func do[D any](ctx context.Context, j *job, s step, f func(context.Context, D, *volume.Volume) error) error {
	if j.stuck != nil {
		return errors.New(j.Problem)
	}
	if err := j.checkOwner(ctx, s); err != nil {
		j.Problem = err.Error()
		return err
	}
	if !s.readOnly() {
		j.Doing = string(s)
		if err := j.save(); err != nil {
			return err
		}
	}
	start := time.Now()
	d, err := j.m.Drivers.Get(ctx, j.Plan.Driver)
	if able, ok := d.(D); err == nil && !ok {
		err = volume.Errorf(volume.ErrInvalid, "driver %s cannot %s", j.Plan.Driver, s)
	} else if err == nil {
		timeout := j.m.Config.DriverTimeout
		if pacer, ok := d.(volume.Pacer); ok {
			timeout = pacer.StepTimeout()
		}
		err = j.supervise(ctx, s, timeout, func(ctx context.Context, v *volume.Volume) error { return f(ctx, able, v) })
	}
	if j.m.Observe != nil {
		j.m.Observe(string(s), j.Plan.Driver, time.Since(start), err)
	}
	if err != nil {
		j.Problem = fmt.Sprintf("%s: %v", s, err)
	}
	return err
}

// supervise runs f on a copy of the volume, and gives up on it at the deadline
// even if it is blocked in the kernel.
func (j *job) supervise(
	ctx context.Context,
	s step,
	timeout time.Duration,
	f func(context.Context, *volume.Volume) error,
) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if !s.long() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(
			ctx,
			timeout,
			fmt.Errorf("no answer within %s (see --driver-timeout): %w", timeout, context.DeadlineExceeded),
		)
		defer cancel()
	}
	saves, over, returned := make(chan save), make(chan struct{}), make(chan struct{})
	defer func() {
		j.noting.Lock()
		defer j.noting.Unlock()
		close(over)
	}()
	v := &volume.Volume{
		Spec:      j.Spec,
		Facts:     j.Facts,
		StagePath: j.m.StagePath(j.Spec),
		Journal:   journal{j, saves, over},
	}
	var err error
	go func() {
		defer close(returned)
		err = f(ctx, v)
	}()
	var giveUp <-chan time.Time
	for expired := ctx.Done(); ; {
		select {
		case <-returned:
			j.Facts = v.Facts
			return err
		case request := <-saves:
			j.Facts = request.facts
			request.done <- j.save()
		case <-expired:
			expired, giveUp = nil, time.After(grace)
		case <-giveUp:
			j.stuck = returned
			return fmt.Errorf("%s is blocked in the kernel, as by a dead server or drive, or a frozen filesystem: %w",
				s, context.Cause(ctx))
		}
	}
}
