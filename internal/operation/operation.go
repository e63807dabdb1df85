package operation

import (
	"time"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// An Operation is what long work is handed, to report its progress on.
type Operation struct {
	// Observer, if set, is told of each advance, as for a progress bar.
	Observer func(done, total int64)

	store  *store.Store
	record store.Operation
	// others are further volumes, each of which gets a copy of the record.
	others []volume.ID
	// reported is when Report last wrote the record.
	reported time.Time
}

// UID stays the same while the operation is interrupted and resumed.
func (op *Operation) UID() string { return op.record.UID }

// Volume returns the id of the volume that the operation is on.
func (op *Operation) Volume() volume.ID { return op.record.Volume }

// LastCheckpoint returns how many bytes earlier runs have durably done. Before the work skips them, it must
// check that the storage has not been used since.
func (op *Operation) LastCheckpoint() int64 { return op.record.Done }

// Total returns how many bytes the last checkpoint said there are in all.
func (op *Operation) Total() int64 { return op.record.Total }

// Begin records how the work is done and at which byte it begins, whatever earlier runs have recorded.
func (op *Operation) Begin(method string, done, total int64) error {
	op.record.Method, op.record.Done, op.record.Total = method, done, total
	return op.save()
}

// Advance reports progress that a crash may lose.
func (op *Operation) Advance(done, total int64) {
	if op.Observer != nil {
		op.Observer(done, total)
	}
}

// Checkpoint records progress from which a later run can resume. The caller has made those bytes durable.
func (op *Operation) Checkpoint(done, total int64) error {
	op.Advance(done, total)
	op.record.Done, op.record.Total = done, total
	return op.save()
}

// save writes the record, and keeps a request to cancel that another process has added to it.
func (op *Operation) save() error {
	return op.store.Update(func(tx store.Tx) error {
		stored, found, err := read(tx, op.record.Volume)
		if err != nil {
			return err
		}
		op.record.CancelRequested = found && stored.CancelRequested
		for _, id := range op.others {
			same := op.record
			same.Volume = id
			if err := tx.PutOperation(&same); err != nil {
				return err
			}
		}
		return tx.PutOperation(&op.record)
	})
}

func (op *Operation) remove() error {
	for _, id := range op.others {
		if err := op.store.DeleteOperation(id); err != nil {
			return err
		}
	}
	return op.store.DeleteOperation(op.record.Volume)
}

// Reads records the snapshots that the work is about to read, in place of those that it has read so far.
func (op *Operation) Reads(ids ...volume.SnapshotID) error {
	op.record.Reads = ids
	return op.save()
}
