package daemon

import (
	"context"
	"os"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/watch"
)

// watch connects the server to all that can give it work.
func (s *server) watch(ctx context.Context, hangups <-chan os.Signal) error {
	h := s.host()
	_ = reconcile.MountPools(ctx, h) // Their volumes need them in the first pass, which also reports a failure.
	h.Store.NotifyChanged()          // This creates the file that is watched next.
	if err := watch.File(ctx, h.Store.ChangedPath(), s.wakeUp); err != nil {
		return err
	}
	if err := h.Node.Drivers.Watch(ctx, s.retryNow); err != nil {
		return err
	}
	return s.followConfig(ctx, hangups)
}

// watchStorage watches the pools and the discovery directories of one configuration.
func (s *server) watchStorage(ctx context.Context, h *host.Host) (stop func(), err error) {
	ctx, stop = context.WithCancel(ctx)
	if err = h.Node.Inspect.WatchPools(ctx, s.retryNow); err == nil {
		err = disks.Watch(ctx, h.Config.Discovery, func() {
			s.setDisksChanged(true)
			s.wakeUp()
		})
	}
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}
