// Package operation runs work that takes time in proportion to a volume's data, such as a wipe. An operation has
// a record in the journal, so any process can watch it or cancel it, and a later run resumes at its last
// checkpoint. Only so many of one kind run at once, counted over all processes.
//
// An operation does not hold its volume's lock. It takes that lock only for short steps, so the volume can be
// mounted and unmounted in the meantime, unless the operation is exclusive.
package operation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Kind is a kind of operation, with the rules for running it.
type Kind struct {
	Name store.OperationKind
	// Limit is how many may run at once. The others wait for their turn.
	Limit int
	// Exclusive makes all other work on the volume wait until the operation has stopped.
	Exclusive bool
	// Resumable is set if its progress is a checkpoint, which is kept after a failure.
	Resumable bool
}

// Wipe has a high limit because wipes are mostly of different drives, which do not slow one another down.
var Wipe = Kind{Name: store.OperationWipe, Limit: 16, Exclusive: true, Resumable: true}

// Clone makes a volume from a snapshot or from another volume. More copies at once would only share the pools' disks.
var Clone = Kind{Name: store.OperationClone, Limit: 4}

// These copy a volume's contents. Each has slots of its own, since an export may wait for an import to read it.
var (
	Export = Kind{Name: store.OperationExport, Limit: 4}
	Import = Kind{Name: store.OperationImport, Limit: 4}
	Move   = Kind{Name: store.OperationMove, Limit: 4}
	Backup = Kind{Name: store.OperationBackup, Limit: 4}
)

// ErrCancelled is the cause with which Cancel ends the context of an operation.
var ErrCancelled = volume.Errorf(context.Canceled, "it was cancelled")

// pollInterval is how often an operation looks for a request to cancel it, and a queued one for its turn.
const pollInterval = 100 * time.Millisecond

// A Runner runs the operations of one root. It is safe for concurrent use.
type Runner struct{ Store *store.Store }

// Work is the body of an operation. It must stop when the context ends.
type Work func(context.Context, *Operation) error

// Run does long work on a volume, once any other operation on it has stopped and this one has its turn. It resumes
// an interrupted operation of the same kind. Work that also reads or writes other volumes names those as others,
// which keeps further operations off them too, and shows the progress there.
//
// The wait for a turn can be long, so the work must check that it is still wanted. The caller must not hold a volume's
// lock.
func (r Runner) Run(ctx context.Context, kind Kind, id volume.ID, work Work, others ...volume.ID) error {
	release, err := r.Store.LockVolumes(ctx, store.OperationLock, append([]volume.ID{id}, others...))
	if err != nil {
		return err
	}
	defer release()
	op, err := r.resumeOrCreate(kind, id)
	if err != nil {
		return err
	}
	op.others = others
	ctx, stopWatching := r.watchForCancel(ctx, id)
	failure := r.runInTurn(ctx, kind, op, work)
	cancelled := ctx.Err() != nil
	stopWatching()
	if err := r.finish(kind, op, failure, cancelled); failure == nil {
		return err
	}
	return failure // a record that could not be written stays as after a crash
}

// resumeOrCreate returns the operation to run, with a record that no longer tells how an earlier run ended.
func (r Runner) resumeOrCreate(kind Kind, id volume.ID) (*Operation, error) {
	record, found, err := read(r.Store.Tx, id)
	if err != nil {
		return nil, err
	}
	if !found || record.Kind != kind.Name || !kind.Resumable {
		record = store.Operation{Volume: id, Kind: kind.Name, UID: rand.Text(), Started: time.Now()}
	}
	record.Phase, record.Exclusive = store.OperationRunning, kind.Exclusive
	record.Problem, record.CancelRequested = "", false
	return &Operation{store: r.Store, record: record}, r.Store.PutOperation(&record)
}

// runInTurn runs the work while it holds one of its kind's slots.
func (r Runner) runInTurn(ctx context.Context, kind Kind, op *Operation, work Work) error {
	slot, err := r.trySlots(kind)
	if errors.Is(err, lock.ErrHeld) {
		slot, err = r.queue(ctx, kind, op)
	}
	if err != nil {
		return err
	}
	defer slot.Release()
	if kind.Exclusive { // a step that began before the operation was on record must end first
		held, err := r.Store.Lock(ctx, store.VolumeLock, string(op.record.Volume))
		if err != nil {
			return err
		}
		held.Release()
	}
	return work(ctx, op)
}

// trySlots takes a free slot, or fails with lock.ErrHeld. Slots are locks, so a crash frees them.
func (r Runner) trySlots(kind Kind) (*lock.Lock, error) {
	for i := range kind.Limit {
		slot, err := lock.Try(r.Store.LockPath(store.SlotLock, fmt.Sprintf("%s.%d", kind.Name, i)))
		if !errors.Is(err, lock.ErrHeld) {
			return slot, err
		}
	}
	return nil, lock.ErrHeld
}

// queue waits for a slot, with the operation on record as queued.
func (r Runner) queue(ctx context.Context, kind Kind, op *Operation) (*lock.Lock, error) {
	op.record.Phase = store.OperationQueued
	if err := op.save(); err != nil {
		return nil, err
	}
	for {
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("its %s was still waiting for its turn: %w", kind.Name, context.Cause(ctx))
		case <-time.After(pollInterval):
		}
		slot, err := r.trySlots(kind)
		if errors.Is(err, lock.ErrHeld) {
			continue
		} else if err != nil {
			return nil, err
		}
		op.record.Phase = store.OperationRunning
		if err := op.save(); err != nil {
			slot.Release()
			return nil, err
		}
		return slot, nil
	}
}

// finish records how a run ended. The record stays only if a later run has a checkpoint to resume from.
func (r Runner) finish(kind Kind, op *Operation, failure error, cancelled bool) error {
	if failure == nil || op.record.Done == 0 || !kind.Resumable {
		return op.remove()
	}
	op.record.Phase, op.record.Problem = store.OperationFailed, failure.Error()
	if cancelled {
		op.record.Phase = store.OperationCancelled
	}
	return op.save()
}
