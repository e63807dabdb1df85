package disks

import (
	"context"

	"github.com/fsnotify/fsnotify"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/watch"
)

// Watch calls changed whenever a Scan might find something else: an entry, a
// device or a mount has come or gone.
func Watch(ctx context.Context, sources []config.Discovery, changed func()) error {
	if len(sources) == 0 {
		return nil
	}
	dirs := []string{"/dev"}
	for _, source := range sources {
		dirs = append(dirs, source.Path)
	}
	cameOrWent := func(e fsnotify.Event) bool { return e.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) }
	renew, err := watch.Paths(ctx, func() []string { return dirs }, cameOrWent, changed)
	if err != nil {
		return err
	}
	return mount.Watch(ctx, func() {
		renew()
		changed()
	})
}
