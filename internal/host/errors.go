package host

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// ErrWaiting is the kind of error of an object that needs another object to appear or go.
var ErrWaiting = errors.New("waiting")

// Waitingf returns an [ErrWaiting].
func Waitingf(format string, args ...any) error { return volume.Errorf(ErrWaiting, format, args...) }

// These are the reasons in the status of an object that is not ready.
const (
	ReasonWaiting = "Waiting"
	ReasonFailed  = "Failed"
)

// ReasonFor returns ReasonWaiting if an error is a wait and nothing has failed besides, and otherwise ReasonFailed.
func ReasonFor(err error) string {
	all, _ := errors.AsType[failures](err)
	anyFailed := slices.ContainsFunc(all, func(err error) bool { return ReasonFor(err) == ReasonFailed })
	if errors.Is(err, ErrWaiting) && !anyFailed {
		return ReasonWaiting
	}
	return ReasonFailed
}

// failures are errors that happened side by side. They are printed one to a line.
type failures []error

func (f failures) Error() string   { return errors.Join(f...).Error() }
func (f failures) Unwrap() []error { return f }

// Join is like errors.Join, except that [About] and [ReasonFor] can take the result apart.
func Join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 {
		return failures(errs)
	}
	return nil
}

// Each runs f on all items side by side, and joins the errors.
func Each[T any](items []T, f func(T) error) error { return Join(pace.Each(items, f)...) }

// About puts an object's name in front of an error, or in front of each error that was joined. Nil stays nil.
func About(subject string, err error) error {
	if all, ok := err.(failures); ok { //nolint:errorlint // Only the outermost error is meant.
		return Each(all, func(err error) error { return About(subject, err) })
	} else if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	return nil
}

// NoteIfWaiting turns a wait for another object into a note. It returns any other error as it is.
func (h *Host) NoteIfWaiting(err error) error {
	if errors.Is(err, ErrWaiting) {
		h.Report.Note(err.Error())
		return nil
	}
	return err
}

// NoteStoreFailure tells the user of a failure of the database that the caller cannot return, because it has another
// outcome to report. It ignores all other errors.
func (h *Host) NoteStoreFailure(err error) {
	if errors.Is(err, store.ErrUnreadable) {
		h.Report.Note(err.Error())
	}
}
