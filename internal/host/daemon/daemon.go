// Package daemon is `berth serve`. It reconciles whatever needs it, retries what fails, grows volumes that run short,
// reloads the configuration, and serves the Docker plugin and the metrics.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/docker"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/metrics"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Options say where the daemon listens. An empty socket or address is not served.
type Options struct {
	PluginSocket   string
	MetricsAddress string
	// Reload delivers the signals that ask for the configuration file to be read again.
	Reload <-chan os.Signal
}

// Serve runs the daemon until the context ends. At rest it only measures the mounted volumes that grow by themselves.
// It is woken by other berth commands, by the kernel, and by its own timer.
func Serve(ctx context.Context, h *host.Host, opts Options) error {
	only, err := lock.Try(h.Store.LockPath(store.NodeLock, store.ServeName))
	if errors.Is(err, lock.ErrHeld) {
		return fmt.Errorf("another `berth serve` is running on %s", h.Config.Root)
	} else if err != nil {
		return err
	}
	defer only.Release()
	loop.KeepPrepared()
	ctx, stop := context.WithCancel(ctx)
	s := newServer(h)
	fills := s.newFillWatcher()
	s.planner.watchFills = func(ids []volume.ID) { fills.Watch(ctx, ids) }
	defer fills.Wait()
	defer s.work.Wait()
	defer stop()

	if opts.MetricsAddress != "" {
		registry := metrics.ForReloadingNode(func() *node.Manager { return s.host().Node })
		if err := metrics.Serve(ctx, opts.MetricsAddress, registry, nil); err != nil {
			return err
		}
	}
	if opts.PluginSocket != "" {
		closePlugin, err := docker.Serve(ctx, opts.PluginSocket, s.host)
		if err != nil {
			return err
		}
		defer closePlugin()
	}
	if err := s.watch(ctx, opts.Reload); err != nil {
		return err
	}
	s.loop(ctx)
	return nil
}
