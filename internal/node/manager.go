// Package node is the volume manager. It takes a volume up (provision, attach, stage, publish, set ownership) and
// down again in reverse. It records each step before taking it, so it can pick up after a crash at any point.
//
// Only the owner of a use can bring a volume up, because only the owner has the secrets. Taking a volume down
// needs only the journal, so any process can finish that.
//
// The Manager's verbs change volumes, and each has an opposite: Provision and Delete, Attach and Detach, Publish
// and Unpublish, Snapshot and DeleteSnapshot. Grow enlarges a volume, Rollback gives it a snapshot's contents, Forget
// drops its record and leaves its data, and Reconcile and Repair finish or repair what is on record. Export, Import,
// Fill, Move and BackUp copy a volume's contents. A Sender and a Receiver hand volumes and snapshots over from
// one node to another. Rekey changes an encrypted volume's passphrase, and SetIOLimits a volume's limits. The
// Inspector only looks.
package node

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Manager manages the volumes under one root. It is safe for concurrent use, also beside the managers of other
// processes.
type Manager struct {
	Config     *config.Config
	Store      *store.Store
	Drivers    *driver.Registry
	Operations operation.Runner
	Inspect    *Inspector

	// Freezer freezes filesystems for snapshots.
	Freezer freeze.Freezer

	// Notices are messages for the user about what was found when the root was opened.
	Notices []string
	// Refusal, if set, is the reason why this process may read the root but not change it.
	Refusal error

	// Notify, if set, is called with each event as it happens. It may read the volume's spec and uses.
	Notify func(*store.Volume, store.Event)
	// Observe, if set, is called after each step that a driver has taken.
	Observe func(step, driver string, took time.Duration, err error)

	// blocked has the ids of volumes on which a call of this process is blocked in the kernel.
	blocked sync.Map
	stalls  stalls
}

// Open opens the manager of a loaded configuration.
func Open(ctx context.Context, cfg *config.Config) (*Manager, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("berth must run as root, since it mounts filesystems and keeps its state private; " +
			"try it with sudo")
	}
	s, err := store.Open(ctx, cfg.Root)
	if err != nil {
		return nil, err
	}
	m := New(cfg, s, driver.NewRegistry(cfg))
	if err := m.CheckRoot(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return m, nil
}

// New returns a manager on a store that is open. Unlike Open, it checks neither the privileges nor the root.
func New(cfg *config.Config, s *store.Store, drivers *driver.Registry) *Manager {
	operations := operation.Runner{Store: s}
	return &Manager{
		Config:     cfg,
		Store:      s,
		Drivers:    drivers,
		Operations: operations,
		Inspect:    &Inspector{config: cfg, store: s, drivers: drivers, operations: operations},
	}
}

// WithConfig returns a manager for a configuration whose file was read again. It works beside m as the manager of
// another process would. It shares m's store, so only m is to be closed.
func (m *Manager) WithConfig(cfg *config.Config) *Manager {
	next := New(cfg, m.Store, m.Drivers.Reloaded(cfg))
	next.Notify, next.Observe = m.Notify, m.Observe
	return next
}

// Close closes the store. Volumes stay as they are.
func (m *Manager) Close() error {
	defer loop.Finish()
	return m.Store.Close()
}

// Subject names a volume in events.
func Subject(id volume.ID) string { return store.Subject("volume", "", string(id)) }
