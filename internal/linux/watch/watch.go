// Package watch reports changes to files and directories. It uses inotify, and does not poll.
package watch

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// Paths watches files and directories until the context ends, and calls changed after each event that matters. For a
// missing path it watches the nearest existing ancestor. The returned function sets up the watches again, which is
// needed after a mount has covered one of the paths.
func Paths(
	ctx context.Context,
	paths func() []string,
	matters func(fsnotify.Event) bool,
	changed func(),
) (renew func(), err error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", paths()[0], err)
	}
	renew = func() {
		for _, path := range paths() {
			for watcher.Add(path) != nil && path != filepath.Dir(path) {
				path = filepath.Dir(path)
			}
		}
	}
	renew()
	go func() {
		defer watcher.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case <-watcher.Errors: //nolint:errcheck // events were lost, so anything may have changed
			case e := <-watcher.Events:
				if !matters(e) {
					continue
				}
			}
			renew()
			changed()
		}
	}()
	return renew, nil
}

// File is Paths for one file.
func File(ctx context.Context, path string, changed func()) error {
	paths := func() []string { return []string{path} }
	_, err := Paths(ctx, paths, func(e fsnotify.Event) bool { return e.Name == path }, changed)
	return err
}
