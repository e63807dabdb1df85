// Package mountpoint keeps programs from writing into a mount point while nothing is mounted on it. It sets the
// directory's immutable flag, as `chattr +i` does. That stops root too, outlasts a reboot, and does not hinder a mount.
package mountpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

const immutable = 0x10 // This is FS_IMMUTABLE_FL.

// ErrNotEmpty means that a directory holds files, which a mount would hide.
var ErrNotEmpty = errors.New("it is not empty")

// Guard creates a directory if it is missing, and makes it unwritable. It refuses one that is not empty. Where the
// filesystem has no immutable flag it takes all permissions away instead, and stopsRoot is false.
func Guard(path string) (stopsRoot bool, err error) {
	defer failpoint.Around()()
	if err := os.MkdirAll(path, 0o755); err != nil {
		return false, err
	}
	dir, err := open(path)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	errFlag := setImmutable(dir, true)
	// Looking only now leaves no moment in which a file could be created unnoticed.
	if _, err := dir.Readdirnames(1); err == nil {
		return false, errors.Join(ErrNotEmpty, setImmutable(dir, false))
	} else if !errors.Is(err, io.EOF) {
		return false, err
	}
	if errFlag == nil || errors.Is(errFlag, unix.EROFS) {
		return true, nil
	}
	return false, dir.Chmod(0)
}

// Guarded reports whether path is an empty directory as Guard leaves it.
func Guarded(path string) bool {
	dir, err := open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF) && (isImmutable(dir) || hasNoPermissions(dir))
}

// Unguard undoes Guard, and leaves the directory. It does nothing to a path that is not guarded.
func Unguard(path string) error {
	defer failpoint.Around()()
	if !Guarded(path) {
		return nil
	}
	dir, err := open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if isImmutable(dir) {
		return setImmutable(dir, false)
	}
	return dir.Chmod(0o755)
}

// open refuses a directory on which something is mounted, since that would be the top of another filesystem.
func open(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	var st unix.Statx_t
	err = unix.Statx(int(dir.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
	if err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		err = errors.New("something is mounted there")
	}
	if err != nil {
		_ = dir.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return dir, nil
}

func hasNoPermissions(dir *os.File) bool {
	info, err := dir.Stat()
	return err == nil && info.Mode().Perm() == 0
}

func isImmutable(dir *os.File) bool {
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	return err == nil && flags&immutable != 0
}

func setImmutable(dir *os.File, on bool) error {
	if isImmutable(dir) == on {
		return nil
	}
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags^immutable))
	}
	if err != nil {
		return fmt.Errorf("change the immutable flag of %s: %w", dir.Name(), err)
	}
	return dir.Sync()
}
