package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/watch"
)

// A reloader gives a server a new host whenever the configuration changes. No
// configuration is ever modified, so work under way ends with the one it began with.
type reloader struct {
	*server
	stopWatching func() // It stops the watch on the storage of the present configuration.
	fileExisted  bool   // The file existed when the present configuration was read.
}

// followConfig watches the configured storage, and reloads after each hangup and
// each edit of the file, until the context ends.
func (s *server) followConfig(ctx context.Context, hangups <-chan os.Signal) error {
	h := s.host()
	stop, err := s.watchStorage(ctx, h)
	if err != nil {
		return err
	}
	r := &reloader{s, stop, hasFile(h.Config)}
	var edits <-chan struct{}
	if !h.Config.FromStream() {
		if edits, err = watch.Edits(ctx, h.Config.FilePath()); err != nil {
			return err
		}
	}
	registrations, err := watch.Replacements(ctx, h.Config.RegistryPath())
	if err != nil {
		return err
	}
	go func() {
		for {
			var err error
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				err = r.onHangup(ctx)
			case <-edits:
				err = r.onEdit(ctx)
			case <-registrations:
				err = r.onRegistration(ctx)
			}
			if err != nil {
				h.Report.Note("the configuration stays as it was: " + err.Error())
			}
		}
	}()
	return nil
}

func hasFile(cfg *config.Config) bool {
	_, err := os.Stat(cfg.FilePath())
	return !errors.Is(err, fs.ErrNotExist)
}

// onHangup reloads even if nothing has changed, which retries all that waits.
func (r *reloader) onHangup(ctx context.Context) error {
	cfg := r.host().Config
	if !cfg.FromStream() && watch.BeingWritten(cfg.FilePath()) {
		return fmt.Errorf("%s is still open for writing, and is read once it is closed", cfg.FilePath())
	}
	next, err := cfg.Reread()
	if err != nil {
		return err
	}
	return r.switchTo(ctx, next, cfg.FilePath())
}

// onEdit does not take a file that has gone for an empty one, since it may only
// have been moved aside for a while.
func (r *reloader) onEdit(ctx context.Context) error {
	cfg := r.host().Config
	next, err := cfg.Reread()
	switch {
	case err != nil:
		return err
	case r.fileExisted && !hasFile(cfg):
		return fmt.Errorf("%s is gone; send SIGHUP to go on without it", cfg.FilePath())
	case reflect.DeepEqual(next.File, cfg.File):
		return nil
	}
	return r.switchTo(ctx, next, cfg.FilePath())
}

// onRegistration takes up what `berth pool create` or `berth pool rm` has done. It does not read the configuration
// file, which somebody may be editing.
func (r *reloader) onRegistration(ctx context.Context) error {
	cfg := r.host().Config
	next, err := cfg.WithCurrentRegistry()
	if err != nil || reflect.DeepEqual(next.File, cfg.File) {
		return err
	}
	return r.switchTo(ctx, next, cfg.RegistryPath())
}

// switchTo gives the server a configuration, after a change to the named file.
func (r *reloader) switchTo(ctx context.Context, cfg *config.Config, changed string) error {
	h := r.host().WithConfig(cfg)
	stop, err := r.watchStorage(ctx, h)
	if err != nil {
		return err
	}
	if err := h.Node.CheckRoot(ctx); err != nil {
		stop()
		return err
	}
	r.stopWatching()
	r.stopWatching = stop
	if changed == cfg.FilePath() {
		r.fileExisted = hasFile(cfg)
	}
	r.current.Store(h)
	h.Report.Note("reloaded " + changed)
	r.setDisksChanged(true)
	r.retryNow()
	return nil
}
