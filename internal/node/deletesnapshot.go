package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// DeleteSnapshot destroys a snapshot, once no volume is being made from it. It succeeds if there is no such snapshot.
// The reason is for the log.
func (m *Manager) DeleteSnapshot(ctx context.Context, id volume.SnapshotID, reason string) error {
	return m.withSnapshot(ctx, id, func(s *store.Snapshot) error {
		v, err := store.OrNil(m.Store.Volume(s.Of.ID))
		if err != nil {
			return err
		} else if v != nil && v.Rollback != nil && v.Rollback.Committed && v.Rollback.To == id {
			return volume.Errorf(volume.ErrInUse, "its volume is being rolled back to it; `berth sync` finishes that")
		}
		if s.Usable() {
			if err := m.checkNotBeingRead(s); err != nil {
				return err
			}
		}
		return m.destroySnapshot(ctx, s, reason)
	})
}

// destroySnapshot has the driver delete a snapshot, and forgets it. The caller holds its lock.
func (m *Manager) destroySnapshot(ctx context.Context, s *store.Snapshot, reason string) error {
	if s.MayBeFrozen != "" && freeze.Thaw(s.MayBeFrozen) { // The guard must have been killed too.
		slog.Warn("thawed a volume that an interrupted snapshot had left frozen", "volume", s.Of.ID)
	}
	wasReady := s.Phase == store.SnapshotReady
	err := m.deleteStorageOf(ctx, s, reason)
	if err == nil {
		return m.Store.DeleteSnapshot(s.ID)
	}
	if s.Problem = err.Error(); wasReady && erasedNothing(err) {
		s.Phase, s.Problem = store.SnapshotReady, ""
	}
	return errors.Join(err, m.Store.PutSnapshot(s))
}

func (m *Manager) deleteStorageOf(ctx context.Context, s *store.Snapshot, reason string) error {
	s.MayBeFrozen = ""
	d, err := m.Drivers.Get(ctx, s.Driver)
	if err != nil {
		return volume.Untouched(err)
	}
	snapshotter, able := d.(volume.Snapshotter)
	if !able { // Such a driver cannot have made anything.
		return nil
	}
	if m.Drivers.IsExternal(s.Driver) { // A pool makes this check for itself.
		if originals, err := rootdir.Originals(m.Config.Root); err != nil {
			return volume.Untouched(err)
		} else if len(originals) > 0 {
			return originals[0].Refuse("snapshot "+s.Name, "delete it there")
		}
	}
	if err := m.dropSpareOf(ctx, s); err != nil {
		return volume.Untouched(err)
	}
	slog.Info("deleting a snapshot", "snapshot", s.ID, "name", s.Name, "volume", s.Of.ID, "reason", reason)
	s.Phase = store.SnapshotDeleting
	if err := m.Store.PutSnapshot(s); err != nil {
		return volume.Untouched(err)
	}
	return snapshotter.DeleteSnapshot(ctx, &s.Snapshot)
}

// FinishSnapshots thaws and removes what interrupted snapshots, deletions and copies have left. It leaves alone what a
// live process is working on.
func (m *Manager) FinishSnapshots(ctx context.Context) error {
	errShown := m.clearAbandonedShown(ctx)
	records, err := m.Store.TransientSnapshots()
	failure := errors.Join(errShown, err)
	for _, s := range records {
		if err := m.finishSnapshot(ctx, s.ID); err != nil {
			failure = errors.Join(failure, fmt.Errorf("what is left of snapshot %s was not removed: %w", s.Name, err))
		}
	}
	return failure
}

func (m *Manager) finishSnapshot(ctx context.Context, id volume.SnapshotID) error {
	held, err := lock.Try(m.Store.LockPath(store.SnapshotLock, string(id)))
	if errors.Is(err, lock.ErrHeld) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.Release()
	switch s, err := store.OrNil(m.Store.Snapshot(id)); {
	case s == nil:
		return err
	case s.Phase == store.SnapshotTaking && s.Origin != "" && s.Provisional: // It is arriving, and that is resumed.
		return nil
	case s.Phase != store.SnapshotReady:
		return m.destroySnapshot(ctx, s, "its making or its deletion was interrupted")
	case s.TemporaryFor != "" && !m.Store.Locked(store.OperationLock, string(s.TemporaryFor)) && !m.IsTwin(s):
		return m.destroySnapshot(ctx, s, "the work that it was taken for was interrupted")
	}
	return nil
}

// IsTwin reports whether a move keeps a temporary snapshot for its last pass. When in doubt, one does.
func (m *Manager) IsTwin(s *store.Snapshot) bool {
	v, err := store.OrNil(m.Store.Volume(s.TemporaryFor))
	return err != nil || v != nil && (v.Departure != nil || v.Move != nil && v.Move.Twin == s.ID)
}

// SharedSpaceMaxAge is how often a daemon measures the blocks that volumes share.
const SharedSpaceMaxAge = 10 * time.Minute

// MeasureSharedSpace has the pools give back the space that they no longer need to hold for shared blocks. It skips
// those that have done so within maxAge.
func (m *Manager) MeasureSharedSpace(ctx context.Context, maxAge time.Duration) (failure error) {
	for _, p := range pool.All(m.Config) {
		if p.MayShare() && p.Check() == nil {
			failure = errors.Join(failure, p.RemeasureAll(ctx, maxAge))
		}
	}
	return failure
}
