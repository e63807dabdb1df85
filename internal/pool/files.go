package pool

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// Exists reports whether something may be at path. If that cannot be told, it assumes so.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENAMETOOLONG)
}

// Remove removes those of the files that exist.
func Remove(paths ...string) error {
	for _, path := range paths {
		if !Exists(path) {
			continue
		}
		if err := remove(path); err != nil {
			return err
		}
	}
	return nil
}

func remove(path string) error {
	defer failpoint.Around()()
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
