// Package host is Berth on a machine without Kubernetes. It stores pods, claims,
// PersistentVolumes and classes, binds and reclaims as Kubernetes would, and has
// the volume manager do the rest.
package host

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Host is one process's handle on a machine's objects.
type Host struct {
	Node  *node.Manager
	store *store.Store
	cfg   *config.Config
	disks disks.Keeper
	to    Reporter
}

// A Reporter is told what a person or a log should hear of. Calls may be concurrent.
type Reporter interface {
	// Changed reports that an object was created, deleted and so on.
	Changed(subject, how string)
	// Note reports something that is no failure.
	Note(message string)
	// Progress reports how many bytes of a wipe are done.
	Progress(subject string, done, total int64)
}

// Open opens the host of a loaded configuration.
func Open(ctx context.Context, cfg *config.Config, to Reporter) (*Host, error) {
	m, err := node.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	for _, notice := range m.Notices {
		to.Note(notice)
	}
	m.Notify = func(_ *store.Volume, e store.Event) { to.Note(e.Subject + ": " + e.Message) }
	return &Host{m, m.Store, cfg, disks.Keeper{Config: cfg, Store: m.Store}, to}, nil
}

// Close closes the store. Volumes stay as they are.
func (h *Host) Close() error { return h.Node.Close() }

// errWaiting is the kind of an object that needs another one to appear or go.
var errWaiting = errors.New("waiting")

func waitingf(format string, args ...any) error { return volume.Errorf(errWaiting, format, args...) }

// The reasons in the status of an object that is not ready.
const (
	reasonWaiting = "Waiting"
	reasonFailed  = "Failed"
)

// reasonFor says Waiting only if nothing has failed besides.
func reasonFor(err error) string {
	if all, ok := errors.AsType[failures](
		err,
	); ok &&
		slices.ContainsFunc(all, func(err error) bool { return reasonFor(err) == reasonFailed }) {
		return reasonFailed
	} else if errors.Is(
		err,
		errWaiting,
	) {
		return reasonWaiting
	}
	return reasonFailed
}

// about puts an object's name in front of an error, or of each that it joins.
func about(subject string, err error) error {
	if all, ok := err.(failures); ok { //nolint:errorlint // only the outermost is meant
		return each(all, func(err error) error { return about(subject, err) })
	} else if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	return nil
}

// failures are errors that happened side by side, one to a line.
type failures []error

func (f failures) Error() string   { return errors.Join(f...).Error() }
func (f failures) Unwrap() []error { return f }

func join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 {
		return failures(errs)
	}
	return nil
}

// each runs f on all items side by side.
func each[T any](items []T, f func(T) error) error { return join(pace.Each(items, f)...) }

// orNil turns a missing object into nil, without an error.
func orNil[T any](object *T, err error) (*T, error) {
	if errors.Is(err, volume.ErrNotFound) {
		return nil, nil //nolint:nilnil // as named
	}
	return object, err
}

// change brackets a command that changes something.
func (h *Host) change(ctx context.Context, f func() error) error {
	defer h.Node.Store.Announce()
	h.expire(ctx)
	err := f()
	h.unblock(ctx)
	return err
}

// noteStoreFailure tells the user of a failure of the database that the caller cannot return, because it has another
// outcome to report. It ignores all other errors.
func (h *Host) noteStoreFailure(err error) {
	if errors.Is(err, store.ErrUnreadable) {
		h.to.Note(err.Error())
	}
}
