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

// WriteFile replaces the file at path. Callers must not race on one path.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	defer failpoint.Around()()
	draft := Draft(path)
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		_ = os.Remove(draft)
		return err
	}
	return Rename(draft, path)
}

// Draft names the file that an interrupted WriteFile may leave beside path.
func Draft(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
}

// Rename moves a file within its directory.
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
	return cmp.Or(unix.Syncfs(int(f.Fd())), f.Close())
}

// Sync flushes a file, or the names in a directory.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}
