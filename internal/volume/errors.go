package volume

import (
	"errors"
	"fmt"
)

// The kinds of failure that callers act on. Test for them with errors.Is.
var (
	// ErrRefused means that a request was turned down before anything changed.
	ErrRefused = errors.New("refused")

	// These are the kinds of refusal. Each of them is also an ErrRefused.
	ErrInvalid  = fmt.Errorf("invalid: %w", ErrRefused)
	ErrNoSpace  = fmt.Errorf("no space: %w", ErrRefused)
	ErrInUse    = fmt.Errorf("in use: %w", ErrRefused)
	ErrConflict = fmt.Errorf("exists, and differs: %w", ErrRefused)

	// ErrTooSmall is the ErrInvalid of a volume that is smaller than its source.
	ErrTooSmall = fmt.Errorf("too small: %w", ErrInvalid)

	// ErrNotFound means that a record, or the storage that it names, does not exist.
	ErrNotFound = errors.New("not found")
	// ErrUntouched means that a wipe or a deletion failed before it erased anything.
	// Unlike a refusal, it is worth another try.
	ErrUntouched = errors.New("nothing was erased")
	// ErrDeviceTooSmall means that a filesystem waits for its device to be enlarged.
	ErrDeviceTooSmall = errors.New("the device has not grown")
	// ErrForeign means that the storage belongs to the root of which this one is a copy.
	ErrForeign = fmt.Errorf("belongs to another root: %w", ErrRefused)

	// ErrNeedsUnmount means that a filesystem cannot grow while it is mounted.
	ErrNeedsUnmount = errors.New("the kernel does not let this filesystem grow while it is mounted " +
		"(ext4 needs CAP_SYS_RESOURCE)")
)

// Errorf is fmt.Errorf for an error that errors.Is also matches with kind. The kind's text is not part of the message.
func Errorf(kind error, format string, args ...any) error {
	return errorWithKind{kind, fmt.Errorf(format, args...)}
}

type errorWithKind struct{ kind, cause error }

func (e errorWithKind) Error() string   { return e.cause.Error() }
func (e errorWithKind) Unwrap() []error { return []error{e.kind, e.cause} }

// Untouched makes a failure an ErrUntouched, and leaves nil as it is.
func Untouched(err error) error {
	if err == nil {
		return nil
	}
	return errorWithKind{ErrUntouched, err}
}
