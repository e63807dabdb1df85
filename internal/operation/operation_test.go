package operation_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

var copying = operation.Kind{Name: "copy", Limit: 2, Resumable: true}

// twoRunners returns runners with connections of their own to one root, as two processes have.
func twoRunners(t *testing.T) (a, b operation.Runner) {
	root := t.TempDir()
	for _, runner := range []*operation.Runner{&a, &b} {
		s, err := store.Open(t.Context(), root)
		testenv.Must(t, err)
		t.Cleanup(func() { _ = s.Close() })
		runner.Store = s
	}
	return a, b
}

// start runs an operation that records 10 of 100 bytes and then waits to be finished or cancelled.
func start(t *testing.T, r operation.Runner, id volume.ID) (finish func(), result <-chan error) {
	finished, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- r.Run(t.Context(), copying, id, func(ctx context.Context, op *operation.Operation) error {
			if err := op.Checkpoint(10, 100); err != nil {
				return err
			}
			select {
			case <-finished:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	}()
	return func() { close(finished) }, ended
}

// await waits until a volume's operation is active, in the given phase and at the given checkpoint.
func await(t *testing.T, r operation.Runner, id volume.ID, phase store.OperationPhase, done int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		record, active, err := r.Active(id)
		testenv.Must(t, err)
		if active && record.Phase == phase && record.Done == done {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the operation on %s is not %s at %d: %+v", id, phase, done, record)
		}
	}
}

// nextRun runs an operation to its end, and returns the checkpoint that it was offered.
func nextRun(t *testing.T, r operation.Runner, kind operation.Kind, id volume.ID) (checkpoint int64) {
	t.Helper()
	testenv.Must(t, r.Run(t.Context(), kind, id, func(_ context.Context, op *operation.Operation) error {
		checkpoint = op.LastCheckpoint()
		return context.Cause(t.Context())
	}))
	if _, err := r.Store.Operation(id); !errors.Is(err, volume.ErrNotFound) {
		t.Errorf("a finished operation still has a record (%v)", err)
	}
	return checkpoint
}

func TestAnotherProcessWatchesCancelsAndResumes(t *testing.T) {
	a, b := twoRunners(t)
	_, result := start(t, a, "db")
	await(t, b, "db", store.OperationRunning, 10)
	testenv.Must(t, b.Cancel(copying, "db"))
	if err := <-result; !errors.Is(err, operation.ErrCancelled) {
		t.Fatalf("the cancelled operation returned %v", err)
	}
	if record, active, err := b.Active("db"); err != nil || active || record.Phase != store.OperationCancelled {
		t.Errorf("its record is %+v, active: %v (%v)", record, active, err)
	}
	if from := nextRun(t, b, copying, "db"); from != 10 {
		t.Errorf("it resumed at %d", from)
	}
}

func TestACheckpointKeepsARequestToCancel(t *testing.T) {
	a, b := twoRunners(t)
	err := a.Run(t.Context(), copying, "db", func(ctx context.Context, op *operation.Operation) error {
		testenv.Must(t, b.Cancel(copying, "db"))
		testenv.Must(t, op.Checkpoint(1, 2))
		<-ctx.Done()
		return context.Cause(ctx)
	})
	if !errors.Is(err, operation.ErrCancelled) {
		t.Errorf("got %v", err)
	}
}

func TestWhichCheckpointIsResumed(t *testing.T) {
	crashed := store.Operation{Volume: "db", Kind: "copy", Phase: store.OperationRunning, Done: 7, Exclusive: true}
	for _, test := range []struct {
		name    string
		kind    operation.Kind
		discard bool
		want    int64
	}{
		{"the same kind", copying, false, 7},
		{"another kind", operation.Wipe, false, 0},
		{"a discarded one", copying, true, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			r, _ := twoRunners(t)
			testenv.Must(t, r.Store.PutOperation(&crashed))
			if excludes, err := r.Excludes("db"); excludes || err != nil {
				t.Errorf("an operation whose process has died still excludes others (%v)", err)
			}
			if test.discard {
				testenv.Must(t, r.Discard("db"))
			}
			if from := nextRun(t, r, test.kind, "db"); from != test.want {
				t.Errorf("it began at %d, not at %d", from, test.want)
			}
		})
	}
}

func TestAFailureIsOnRecord(t *testing.T) {
	r, _ := twoRunners(t)
	failure := errors.New("the drive is gone")
	err := r.Run(t.Context(), copying, "db", func(_ context.Context, op *operation.Operation) error {
		return errors.Join(op.Checkpoint(3, 9), failure)
	})
	record, _, unread := r.Active("db")
	testenv.Must(t, unread)
	if !errors.Is(err, failure) || record.Phase != store.OperationFailed || record.Problem != failure.Error() {
		t.Errorf("it returned %v, and its record is %+v", err, record)
	}
}

func TestTheLimitCountsAllProcesses(t *testing.T) {
	a, b := twoRunners(t)
	finishFirst, first := start(t, a, "first")
	finishSecond, second := start(t, b, "second")
	await(t, a, "first", store.OperationRunning, 10)
	await(t, a, "second", store.OperationRunning, 10)

	finishThird, third := start(t, a, "third")
	_, fourth := start(t, b, "fourth")
	await(t, b, "third", store.OperationQueued, 0)
	await(t, a, "fourth", store.OperationQueued, 0)
	nextRun(t, a, operation.Wipe, "other") // another kind has slots of its own
	testenv.Must(t, a.Cancel(copying, "fourth"))
	if err := <-fourth; !errors.Is(err, operation.ErrCancelled) {
		t.Errorf("the operation that was cancelled in the queue returned %v", err)
	}

	finishFirst()
	await(t, b, "third", store.OperationRunning, 10)
	finishSecond()
	finishThird()
	testenv.Must(t, errors.Join(<-first, <-second, <-third))
}

func TestOperationsOnTwoVolumesDoNotDeadlock(t *testing.T) {
	a, b := twoRunners(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	results := make(chan error)
	copyOften := func(r operation.Runner, to, from volume.ID) {
		var err error
		for i := 0; i < 20 && err == nil; i++ {
			err = r.Run(ctx, copying, to, func(context.Context, *operation.Operation) error {
				if _, active, err := r.Active(from); active || err != nil {
					return fmt.Errorf("the copy to %s runs beside the copy to %s (%w)", to, from, err)
				}
				return nil
			}, from)
		}
		results <- err
	}
	go copyOften(a, "x", "y")
	go copyOften(b, "y", "x")
	testenv.Must(t, errors.Join(<-results, <-results))
}

func TestCancelLeavesAnotherKindAlone(t *testing.T) {
	a, b := twoRunners(t)
	finish, result := start(t, a, "db")
	await(t, b, "db", store.OperationRunning, 10)
	testenv.Must(t, b.Cancel(operation.Wipe, "db"))
	if record, _, err := b.Active("db"); err != nil || record.CancelRequested {
		t.Errorf("its record is %+v (%v)", record, err)
	}
	finish()
	testenv.Must(t, <-result)
}
