package host

import (
	"cmp"
	"context"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/linux/watch"
)

// watch connects the server to all that can give it work.
func (s *server) watch(ctx context.Context) error {
	h := s.h
	h.Node.Announce() // so that there is a file to watch
	return cmp.Or(
		watch.File(ctx, h.Node.ChangedPath(), s.poke),
		h.Node.Drivers.Flex.Watch(ctx, s.retryNow),
		h.Node.WatchPools(ctx, s.retryNow),
		disks.Watch(ctx, h.cfg.Discovery, func() {
			s.noteDisks(true)
			s.poke()
		}),
	)
}
