// Package tree changes and removes directory trees that a workload controls.
// It works through open directories, never follows a symlink and never crosses
// a mount, so nothing planted in a tree can lead it outside.
package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OpenBelow opens what is at a relative path below dir. It fails with EXDEV on a mount point, and with ELOOP on a
// symbolic link, except that O_PATH opens a final link itself.
func OpenBelow(dir *os.File, name string, flags uint64) (*os.File, error) {
	fd, err := openFD(dir, name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), filepath.Join(dir.Name(), name)), nil
}

func openFD(dir *os.File, name string, flags uint64) (int, error) {
	fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{
		Flags:   flags | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: filepath.Join(dir.Name(), name), Err: err}
	}
	return fd, nil
}

// eachBatch calls f with the names in a directory, a few hundred at a time.
func eachBatch(dir *os.File, f func(names []string) error) error {
	for {
		names, err := dir.Readdirnames(512)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := f(names); err != nil {
			return err
		}
	}
}

// IsEmpty reports whether path is a directory that can be read and has nothing in it.
func IsEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
