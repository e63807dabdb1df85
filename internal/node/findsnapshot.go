package node

import (
	"context"
	"errors"
	"io/fs"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds snapshots, in the database or else by their records in the pools.

// FindSnapshot returns a snapshot that is ready. One that only a pool knows is put on record.
func (m *Manager) FindSnapshot(ctx context.Context, id volume.SnapshotID) (*store.Snapshot, error) {
	s, err := m.findInAnyPhase(ctx, id)
	if err == nil && s.Phase != store.SnapshotReady {
		return nil, volume.Errorf(volume.ErrNotFound, "snapshot %s is being taken or deleted", s.Name)
	}
	return s, err
}

func (m *Manager) findInAnyPhase(ctx context.Context, id volume.SnapshotID) (*store.Snapshot, error) {
	s, absent := m.Store.Snapshot(id)
	if !errors.Is(absent, volume.ErrNotFound) || !id.Valid() {
		return s, absent
	}
	for _, p := range pool.All(m.Config) {
		if mount.CheckResponsive(p.Path) != nil || p.Check() != nil {
			continue // Adoption finds its snapshots once it is back.
		}
		if s, err := m.adoptSnapshot(ctx, pool.SnapshotEntry{Pool: p, ID: id}); !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	return nil, absent
}

// adoptSnapshot puts a pool's snapshot on record, unless another process has just done so.
func (m *Manager) adoptSnapshot(ctx context.Context, e pool.SnapshotEntry) (s *store.Snapshot, err error) {
	found, err := e.ReadRecord()
	if err != nil {
		return nil, err
	}
	plan, err := m.Drivers.PlanFound(ctx, pool.Found{Record: pool.Record{Spec: volume.Spec{Options: found.Of.Options}}})
	if err != nil {
		return nil, err
	}
	if err := e.Pool.Mark(ctx); err != nil {
		return nil, err
	}
	err = m.Store.Update(func(tx store.Tx) (err error) {
		if s, err = store.OrNil(tx.Snapshot(e.ID)); s != nil || err != nil {
			return err
		}
		// A deletion removes this file before the database's record, so one that is still there has not been deleted.
		if !pool.Exists(e.RecordPath()) {
			return fs.ErrNotExist
		}
		s = &store.Snapshot{Snapshot: *found, Driver: plan.Driver, Phase: store.SnapshotReady}
		return tx.PutSnapshot(s)
	})
	return s, err
}

// AdoptSnapshots puts the snapshots on record that only the pools know, and returns them. It goes on past a pool or a
// record that it cannot read.
func (m *Manager) AdoptSnapshots(ctx context.Context) (adopted []*store.Snapshot, failure error) {
	for _, p := range pool.All(m.Config) {
		found, err := p.Snapshots()
		if p.Check() == nil { // Adopting the volumes has reported a pool that is missing.
			failure = errors.Join(failure, err)
		}
		for _, each := range found {
			known, err := store.OrNil(m.Store.Snapshot(each.ID))
			if known == nil && err == nil {
				if known, err = m.adoptSnapshot(ctx, pool.SnapshotEntry{Pool: p, ID: each.ID}); err == nil {
					adopted = append(adopted, known)
				}
			} else if known != nil && known.Pool != p.Name {
				err = m.followMovedSnapshot(ctx, known.ID, p)
			}
			failure = errors.Join(failure, err)
		}
	}
	return adopted, failure
}

// followMovedSnapshot records that a snapshot's files are in another pool, if they are no longer in the one on record.
func (m *Manager) followMovedSnapshot(ctx context.Context, id volume.SnapshotID, to pool.Pool) error {
	return m.withSnapshot(ctx, id, func(s *store.Snapshot) error {
		from, err := pool.Find(m.Config, s.Pool)
		mayHaveIt := func() bool {
			return from.Check() != nil || pool.Exists(pool.SnapshotEntry{Pool: from, ID: id}.Data())
		}
		if isConfigured := err == nil; isConfigured && mayHaveIt() {
			return nil
		}
		s.Pool = to.Name
		return m.Store.PutSnapshot(s)
	})
}

// withSnapshot calls f with a snapshot's record, under its lock. It does nothing if there is no such snapshot.
func (m *Manager) withSnapshot(ctx context.Context, id volume.SnapshotID, f func(*store.Snapshot) error) error {
	if m.Refusal != nil || !id.Valid() {
		return m.Refusal
	}
	held, err := m.Store.Lock(ctx, store.SnapshotLock, string(id))
	if err != nil {
		return err
	}
	defer held.Release()
	s, err := store.OrNil(m.findInAnyPhase(ctx, id))
	if s == nil {
		return err
	}
	return f(s)
}

// usingSnapshot calls f with a snapshot that is ready, and keeps that from being deleted meanwhile.
func (m *Manager) usingSnapshot(ctx context.Context, id volume.SnapshotID, f func(*store.Snapshot) error) error {
	used := false
	err := m.withSnapshot(ctx, id, func(s *store.Snapshot) error {
		if used = s.Phase == store.SnapshotReady; !used {
			return nil
		}
		return f(s)
	})
	if err == nil && !used {
		return errSourceMissing(string(id))
	}
	return err
}

// ErrSourceMissing is the kind of error of a volume whose source does not exist.
var ErrSourceMissing = errors.Join(volume.ErrRefused, volume.ErrNotFound)

func errSourceMissing(name string) error {
	return volume.Errorf(ErrSourceMissing,
		"its source, %s, does not exist on this node, and no empty volume is made in its place", name)
}

// SnapshotSpace returns how many bytes only this snapshot holds, or nil if its driver cannot tell. It fails if the
// snapshot's data is not there.
func (in *Inspector) SnapshotSpace(s *store.Snapshot) (*int64, error) {
	d, able := driver.Ability[volume.SnapshotMeasurer](in.drivers, s.Driver)
	if !able {
		return nil, nil //nolint:nilnil // That is what the comment promises.
	}
	if p, err := pool.Find(in.config, s.Pool); err == nil {
		if err := mount.CheckResponsive(p.Path); err != nil {
			return nil, err
		}
	}
	bytes, err := d.MeasureSnapshot(&s.Snapshot)
	if err != nil {
		return nil, err
	}
	return &bytes, nil
}
