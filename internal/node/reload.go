package node

import (
	"context"

	"github.com/berth-storage/berth/internal/config"
)

// WithConfig returns a manager for a configuration whose file was read again. It
// works beside m as the manager of another process would, but shares m's store,
// so only m is to be closed.
func (m *Manager) WithConfig(cfg *config.Config) *Manager {
	drivers := m.Drivers.Reloaded(cfg)
	return &Manager{Config: cfg, Store: m.Store, Drivers: drivers, Notify: m.Notify, Observe: m.Observe}
}

// RecordPools puts the configuration's pools into the root's record, so that no copy of the root takes them for its own.
func (m *Manager) RecordPools(ctx context.Context) error { return m.checkPlace(ctx) }
