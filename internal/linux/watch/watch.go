// Package watch tells of changes to files, without polling.
package watch

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// Paths calls changed after each event that matters, in or of any of the paths,
// until the context ends. One that is missing is watched for from the nearest
// directory above. The returned function looks for the paths anew, as is needed
// after a mount has covered one.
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
	_, err := Paths(
		ctx,
		func() []string { return []string{path} },
		func(e fsnotify.Event) bool { return e.Name == path },
		changed,
	)
	return err
}
