package operation

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what any process can do with an operation that another one runs: watch it, wait for it or cancel it.

// Active returns the record of a volume's operation, and whether a live process has that queued or running.
func (r Runner) Active(id volume.ID) (record store.Operation, active bool, err error) {
	record, found, err := read(r.Store.Tx, id)
	begun := record.Phase == store.OperationQueued || record.Phase == store.OperationRunning
	return record, found && begun && r.Store.Locked(store.OperationLock, string(id)), err
}

// Excludes reports whether an exclusive operation is active on a volume. If not, none can touch the volume
// for as long as the caller holds the volume's lock.
func (r Runner) Excludes(id volume.ID) (bool, error) {
	record, active, err := r.Active(id)
	return active && record.Exclusive, err
}

// Await returns once no operation is active on a volume. The caller must not hold a volume's lock.
func (r Runner) Await(ctx context.Context, id volume.ID) error {
	held, err := r.Store.Lock(ctx, store.OperationLock, string(id))
	if err != nil {
		return err
	}
	held.Release()
	return nil
}

// Cancel asks a volume's operation to stop if it is of that kind, and does not wait. A later run can resume it.
func (r Runner) Cancel(kind Kind, id volume.ID) error {
	return r.Store.Update(func(tx store.Tx) error {
		record, found, err := read(tx, id)
		if !found || record.Kind != kind.Name {
			return err
		}
		record.CancelRequested = true
		return tx.PutOperation(&record)
	})
}

// Discard forgets the checkpoint of an interrupted operation, so that the next one starts from the beginning.
// It leaves an operation alone that is active.
func (r Runner) Discard(id volume.ID) error {
	return r.Store.Update(func(tx store.Tx) error {
		if r.Store.Locked(store.OperationLock, string(id)) {
			return nil
		}
		return tx.DeleteOperation(id)
	})
}

// watchForCancel returns a context that also ends when somebody calls Cancel.
func (r Runner) watchForCancel(ctx context.Context, id volume.ID) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pollInterval):
			}
			// A record that cannot be read now is read again at the next poll.
			if record, _, err := read(r.Store.Tx, id); err == nil && record.CancelRequested {
				cancel(ErrCancelled)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
	}
}

func read(tx store.Tx, id volume.ID) (record store.Operation, found bool, err error) {
	stored, err := tx.Operation(id)
	if errors.Is(err, volume.ErrNotFound) {
		return record, false, nil
	} else if err != nil {
		return record, false, err
	}
	return *stored, true, nil
}
