// Package lock provides locks between processes, on files that exist only while
// they are held. The kernel releases a lock when its holder dies.
package lock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// ErrHeld means that somebody else has the lock.
var ErrHeld = errors.New("another berth process is working on it")

// A Lock is a held lock.
type Lock struct {
	file   *flock.Flock
	anchor *os.File
}

// Try takes the lock at path, or fails with ErrHeld.
func Try(path string) (*Lock, error) {
	for {
		file := flock.New(path)
		got, err := file.TryLock()
		if errors.Is(err, os.ErrNotExist) { // Somebody has removed the directory of lock files.
			_ = os.Mkdir(filepath.Dir(path), 0o700) // Another process may just have done the same.
			got, err = file.TryLock()
		}
		if err != nil {
			return nil, err
		} else if !got {
			return nil, ErrHeld
		}
		// The last holder may have removed the file after we opened it.
		held, err := file.Stat()
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			anchor, err := takeAnchor(path)
			if err != nil {
				return nil, errors.Join(err, file.Close())
			}
			return &Lock{file, anchor}, nil
		}
		_ = file.Close()
	}
}

// Wait takes the lock at path as soon as it is free.
func Wait(ctx context.Context, path string) (*Lock, error) {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if l, err := Try(path); !errors.Is(err, ErrHeld) {
			return l, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrHeld, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}

// Held reports whether any process holds the lock at path. It returns true if it cannot tell.
func Held(path string) bool {
	file := openExisting(path)
	defer file.Close()
	got, err := file.TryRLock()
	fileHeld := !got && !errors.Is(err, os.ErrNotExist)
	return fileHeld || anchored(path)
}

// AwaitRelease blocks until nobody has the lock at path.
func AwaitRelease(path string) {
	file := openExisting(path)
	_ = file.RLock()
	_ = file.Close()
	// If the lock's file was removed, only the anchor shows that it is still held.
	for pause := time.Millisecond; anchored(path); pause = min(2*pause, time.Second) {
		time.Sleep(pause)
	}
}

// openExisting returns a handle on a lock file that does not create the file if it is missing.
func openExisting(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }

// Release gives the lock up.
func (l *Lock) Release() {
	dropAnchor(l.anchor)
	_ = os.Remove(l.file.Path())
	_ = l.file.Close()
}
