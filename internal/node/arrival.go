package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes volumes whose contents come from outside Berth. Such a volume is on record as incoming until it is
// whole. Nothing can use it before then, and after a failure or a crash it is deleted.

// An Arrival asks for such a volume.
type Arrival struct {
	Spec volume.Spec
	// Ciphertext is set if Fill is to write the image of an encrypted volume, and not its files.
	Ciphertext bool
	// Commit is called in the transaction in which the volume becomes usable. If it fails, the volume is deleted.
	Commit func(store.Tx, *store.Volume) error
	Pace
}

// A filler has the driver make an incoming volume. It may return a temporary snapshot that the volume is the same as,
// and that is to be kept.
type filler func(context.Context, *Transfer, volume.Copier, *volume.Volume) (*store.Snapshot, error)

func (m *Manager) arrive(ctx context.Context, a Arrival, fill filler) error {
	id := a.Spec.ID
	return m.transfer(ctx, operation.Import, []volume.ID{id}, a.Pace, func(ctx context.Context, t *Transfer) error {
		d, v, err := m.beginArrival(ctx, a.Spec)
		if err != nil {
			return err
		}
		kept, failure := fill(ctx, t, d, v)
		if failure == nil {
			failure = m.withVolume(ctx, ByID(id), func(j *job) error { return j.completeArrival(a, v, kept) })
		}
		if failure == nil {
			return nil
		} else if kept != nil {
			t.dropTemporary(ctx, kept)
		}
		ctx = context.WithoutCancel(ctx)
		destroy := func(j *job) error { return j.destroy(ctx, "it could not be filled") }
		if err := m.ifKnown(ctx, id, destroy); err != nil {
			return errors.Join(failure, fmt.Errorf("what was begun is left until `berth sync` removes it: %w", err))
		}
		return failure
	})
}

func (m *Manager) beginArrival(ctx context.Context, spec volume.Spec) (d volume.Copier, v *volume.Volume, err error) {
	plan, err := m.Drivers.Plan(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	if d, err = copier[volume.Copier](m, plan.Driver); err != nil {
		return nil, nil, err
	}
	p, err := pool.Find(m.Config, pool.NameFor(spec))
	if err != nil {
		return nil, nil, err
	}
	if err := p.Check(); err != nil { // In a pool that is missing, the volume could not even be deleted again.
		return nil, nil, err
	}
	if err := m.Inspect.checkKeyPlace(spec.KeyFile); err != nil {
		return nil, nil, err
	}
	err = m.locked(ctx, spec.ID, func(j *job) error {
		if !j.absent {
			return volume.Errorf(volume.ErrConflict, "volume %s exists already", spec.ID)
		}
		if err := j.beginRecord(spec, plan); err != nil {
			return err
		}
		j.logDecision("creating a volume", "its contents are being imported")
		j.Incoming, j.Provision, j.DriverState.Pool = true, store.Uncertain, p.Name
		v = j.m.unlocked(j.Volume)
		return nil
	})
	return d, v, err
}

func (j *job) completeArrival(a Arrival, v *volume.Volume, kept *store.Snapshot) error {
	whole := *j.Volume
	whole.Incoming, whole.Provision, whole.Served = false, store.Done, true
	whole.DriverState, whole.DriverState.Content = v.DriverState, volume.ContentUsed
	if kept != nil {
		whole.SameAs, whole.HadSnapshots = kept.Identity(), true
	}
	if err := j.m.Store.Update(func(tx store.Tx) error {
		if err := keepSnapshot(tx, kept); err != nil {
			return err
		}
		if err := tx.PutVolume(&whole); err != nil {
			return err
		}
		return a.Commit(tx, &whole)
	}); err != nil {
		return err
	}
	*j.Volume = whole
	for _, note := range *v.Journal.(*notes) {
		j.addEvent(note)
	}
	return nil
}

// abandoned reports whether a volume is incoming, and the process that was filling it has died.
func (m *Manager) abandoned(v *store.Volume) bool {
	return v.Incoming && !m.Store.Locked(store.OperationLock, string(v.Spec.ID))
}

var errIncoming = volume.Errorf(volume.ErrInUse, "it is still being filled; to end that, stop the command that does it")

// A Writer fills a new volume. It is given a detached mount of the volume's files, or else its image.
type Writer func(context.Context, *Transfer, volume.Draft) error

// Fill makes a volume, and has it written before anything can use it.
func (m *Manager) Fill(ctx context.Context, a Arrival, write Writer) error {
	fill := func(ctx context.Context, t *Transfer, d volume.Copier, v *volume.Volume) (none *store.Snapshot, _ error) {
		contents := volume.Contents{Write: func(draft volume.Draft) error { return write(ctx, t, draft) }}
		if contents.MostBytes = stream.TreeSize(v.Size); v.Block || a.Ciphertext {
			contents.ImageSize, contents.Ciphertext = v.Size, a.Ciphertext
		}
		return none, d.ProvisionWith(ctx, v, contents)
	}
	return m.arrive(ctx, a, fill)
}

// CopyIn makes a volume from a directory, or a raw volume from a file. It reads both again before it accepts the copy.
func (m *Manager) CopyIn(ctx context.Context, a Arrival, source string) error {
	return m.Fill(ctx, a, func(ctx context.Context, t *Transfer, draft volume.Draft) error {
		if _, err := t.copy(ctx, "copying", stream.Difference{New: source}, draft, pool.NameFor(a.Spec)); err != nil {
			return err
		}
		if err := durable.SyncFilesystem(draft.Path); err != nil {
			return err
		}
		err := t.verify(ctx, "verifying", stream.Difference{New: source, Old: draft.Path})
		if errors.Is(err, stream.ErrDiffers) {
			return fmt.Errorf("the copy is not the same as its source, since %w; stop what writes to the source, "+
				"and try again", err)
		}
		return err
	})
}
