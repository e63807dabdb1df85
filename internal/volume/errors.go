package volume

import (
	"errors"
	"fmt"
)

// The kinds of failure that callers act on. Test for them with errors.Is.
var (
	// ErrRefused means that a request was turned down before anything changed.
	ErrRefused = errors.New("refused")

	ErrInvalid  = fmt.Errorf("invalid: %w", ErrRefused)
	ErrNoSpace  = fmt.Errorf("no space: %w", ErrRefused)
	ErrInUse    = fmt.Errorf("in use: %w", ErrRefused)
	ErrConflict = fmt.Errorf("exists, and differs: %w", ErrRefused)
	ErrNotFound = errors.New("not found")

	// ErrNeedsUnmount means that a filesystem cannot grow while it is mounted.
	ErrNeedsUnmount = errors.New("the kernel does not let this filesystem grow while it is mounted (ext4 needs CAP_SYS_RESOURCE)")
)

// Errorf returns an error of one of those kinds, which its text does not repeat.
func Errorf(kind error, format string, args ...any) error {
	return kinded{kind, fmt.Errorf(format, args...)}
}

type kinded struct{ kind, cause error }

func (e kinded) Error() string   { return e.cause.Error() }
func (e kinded) Unwrap() []error { return []error{e.kind, e.cause} }
