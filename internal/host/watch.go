package host

import (
	"context"
	"os"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/linux/watch"
)

// watch connects the server to all that can give it work.
func (s *server) watch(ctx context.Context, hangups <-chan os.Signal) error {
	h := s.host()
	h.Node.Store.Announce() // so that there is a file to watch
	if err := watch.File(ctx, h.Node.Store.ChangedPath(), s.poke); err != nil {
		return err
	}
	if err := h.Node.Drivers.Watch(ctx, s.retryNow); err != nil {
		return err
	}
	return s.followConfig(ctx, hangups)
}

// watchStorage watches the pools and the discovery directories of one configuration.
func (s *server) watchStorage(ctx context.Context, h *Host) (stop func(), err error) {
	ctx, stop = context.WithCancel(ctx)
	if err = h.Node.Inspect.WatchPools(ctx, s.retryNow); err == nil {
		err = disks.Watch(ctx, h.cfg.Discovery, func() {
			s.noteDisks(true)
			s.poke()
		})
	}
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}
