package flex

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"

	"github.com/berth-storage/berth/internal/linux/watch"
)

// Watch calls changed when a driver or its settings file is added, changed or removed.
func (d *Dir) Watch(ctx context.Context, changed func()) error {
	paths := func() []string {
		dirs, _ := filepath.Glob(filepath.Join(d.Path, "*")) // The pattern is valid.
		return append([]string{d.Path}, dirs...)
	}
	_, err := watch.Paths(ctx, paths, d.affectsDrivers, changed)
	return err
}

// affectsDrivers filters out events on other files, such as the logs that a driver writes beside its executable.
func (d *Dir) affectsDrivers(e fsnotify.Event) bool {
	dir, name := filepath.Dir(e.Name), filepath.Base(e.Name)
	isDriverDir := dir == d.Path
	isPluginDirOrAncestor := strings.HasPrefix(d.Path+"/", e.Name+"/")
	inDriverDir := filepath.Dir(dir) == d.Path
	isSettings := e.Name == settingsPath(e.Name)
	isExecutable := name == filepath.Base(dir) || strings.HasSuffix(dir, "~"+name)
	return isDriverDir || isPluginDirOrAncestor || inDriverDir && (isSettings || isExecutable)
}
