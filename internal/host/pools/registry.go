package pools

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/store"
)

// withRegistry calls f while no other process can change the registered pools. F gets them as they are by then, and
// a host that has them.
func withRegistry(ctx context.Context, h *host.Host, f func(*host.Host, []config.Registration) error) error {
	held, err := h.Store.Lock(ctx, store.NodeLock, "pools")
	if err != nil {
		return err
	}
	defer held.Release()
	registered, err := h.Config.Registrations()
	if err != nil {
		return err
	}
	cfg, err := h.Config.WithRegistrations(registered)
	if err != nil {
		return err
	}
	return f(h.WithConfig(cfg), registered)
}

// saveRegistry replaces the registered pools, and returns a host that has them.
func saveRegistry(ctx context.Context, h *host.Host, registered []config.Registration) (*host.Host, error) {
	cfg, err := h.Config.WithRegistrations(registered)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(cfg.RegistryPath()), 0o700); err != nil {
		return nil, err
	}
	if err := durable.WriteFile(cfg.RegistryPath(), config.EncodeRegistry(registered), 0o600); err != nil {
		return nil, err
	}
	if err := durable.Sync(cfg.Root); err != nil {
		return nil, err
	}
	h = h.WithConfig(cfg)
	return h, h.Node.CheckRoot(ctx)
}

// without returns the registered pools except the one of that name.
func without(registered []config.Registration, name string) []config.Registration {
	return slices.DeleteFunc(slices.Clone(registered), func(r config.Registration) bool { return r.Name == name })
}
