package flex

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"

	"github.com/berth-storage/berth/internal/linux/watch"
)

// Watch calls changed when a driver or its settings have come, changed or gone.
func (d *Dir) Watch(ctx context.Context, changed func()) error {
	_, err := watch.Paths(ctx, func() []string {
		dirs, _ := filepath.Glob(filepath.Join(d.Path, "*")) // the pattern is valid
		return append([]string{d.Path}, dirs...)
	}, func(e fsnotify.Event) bool {
		// A driver may write its logs beside itself, and those do not count.
		dir, name := filepath.Dir(e.Name), filepath.Base(e.Name)
		return dir == d.Path || strings.HasPrefix(d.Path+"/", e.Name+"/") ||
			filepath.Dir(dir) == d.Path &&
				(e.Name == settingsPath(e.Name) || name == filepath.Base(dir) || strings.HasSuffix(dir, "~"+name))
	}, changed)
	return err
}
