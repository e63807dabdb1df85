// Package durable writes small files so that a power cut leaves the old
// contents or the new, and never a mixture.
package durable

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// WriteFile atomically replaces the file at path. It must not be called concurrently for the same path.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	defer failpoint.Around()()
	draft := Draft(path)
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	if err := closeAfter(f, err); err != nil {
		_ = os.Remove(draft)
		return err
	}
	return Rename(draft, path)
}

// Draft names the file that an interrupted WriteFile may leave beside path.
func Draft(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
}

// Rename renames a file within its directory, and flushes the directory.
func Rename(from, to string) error {
	defer failpoint.Around()()
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// SyncFilesystem flushes all of the filesystem that holds path.
func SyncFilesystem(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return closeAfter(f, unix.Syncfs(int(f.Fd())))
}

// Sync flushes a file, or the names in a directory.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return closeAfter(f, f.Sync())
}

// closeAfter closes f. It returns err, the result of the work on f, or else the error from closing.
func closeAfter(f *os.File, err error) error {
	errClose := f.Close()
	return cmp.Or(err, errClose)
}
