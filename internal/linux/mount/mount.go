// Package mount makes, inspects and removes mounts with system calls. Asking
// about one path costs one call, however long the mount table is.
package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// Is reports whether path is a mount point. It returns false for a missing path. It does not follow a final symlink,
// and does not wait for an unresponsive server.
func Is(path string) (bool, error) {
	var st unix.Statx_t
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	err := unix.Statx(unix.AT_FDCWD, path, flags, 0, &st)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		return false, nil
	case isBrokenMount(err):
		return true, nil
	case err != nil:
		return false, &fs.PathError{Op: "statx", Path: path, Err: err}
	case st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT == 0:
		return false, errors.New("this kernel cannot tell mount points; Berth needs Linux 5.12 or later")
	}
	return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
}

// isBrokenMount reports whether err is one that only a mounted but broken filesystem returns.
func isBrokenMount(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.EIO)
}

// Orphaned reports whether path is a FUSE mount whose daemon has exited. A
// filesystem that is slow to answer is not orphaned.
func Orphaned(path string) bool {
	_, err := Statfs(path, 200*time.Millisecond)
	return errors.Is(err, unix.ENOTCONN)
}

// CheckResponsive fails if the filesystem at path does not respond within two seconds, as when its server is down.
// A caller that has no deadline uses it to avoid blocking on such a filesystem.
func CheckResponsive(path string) error {
	if _, err := Statfs(path, 2*time.Second); errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// statfsCalls merges concurrent calls of Statfs on one path.
var statfsCalls singleflight.Group

// Statfs calls statfs(2), and gives up after the timeout.
func Statfs(path string, timeout time.Duration) (unix.Statfs_t, error) {
	type answer struct {
		st  unix.Statfs_t
		err error
	}
	// One blocked call per path is enough: each holds a thread until the server returns.
	reply := statfsCalls.DoChan(path, func() (any, error) {
		var a answer
		a.err = unix.Statfs(path, &a.st)
		return a, nil
	})
	select {
	case r := <-reply:
		a, _ := r.Val.(answer)
		if a.err != nil {
			return a.st, &fs.PathError{Op: "statfs", Path: path, Err: a.err}
		}
		return a.st, nil
	case <-time.After(timeout):
		return unix.Statfs_t{}, fmt.Errorf("%s did not answer within %s: %w", path, timeout, os.ErrDeadlineExceeded)
	}
}

// Bind bind-mounts source, and the mounts below it, at target, which must exist. A read-only bind is never writable,
// not even for a moment.
func Bind(source, target string, readOnly bool) error {
	tree, err := Clone(unix.AT_FDCWD, source)
	if err != nil {
		return err
	}
	defer tree.Close()
	if readOnly {
		if err := tree.ReadOnly(); err != nil {
			return err
		}
	}
	return tree.Attach(target)
}

// Ensure is an idempotent Bind. It creates target as a directory or a file, to match source.
func Ensure(source, target string, readOnly bool) error {
	if mounted, err := Is(target); err != nil || mounted {
		return err
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := MakePoint(target, info.IsDir()); err != nil {
		return err
	}
	return Bind(source, target, readOnly)
}

// MakePoint creates an empty directory or file to mount on, unless it exists.
func MakePoint(path string, dir bool) error {
	defer failpoint.Around()()
	var err error
	if dir {
		err = unix.Mkdir(path, 0o750)
	} else {
		err = unix.Mknod(path, unix.S_IFREG|0o600, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return &fs.PathError{Op: "create mount point", Path: path, Err: err}
	}
	return nil
}

// SetReadOnly makes the mount at path, and those below it, read-only. Other
// mounts of the same filesystem are not affected.
func SetReadOnly(path string) error {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW, &attr); err != nil {
		return &fs.PathError{Op: "make read-only", Path: path, Err: err}
	}
	return nil
}
