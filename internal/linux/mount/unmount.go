package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// Unmount removes every mount at and below path, and succeeds if there is none. It never unmounts lazily: a mount that
// a process still uses stays, and that is an error.
func Unmount(path string) error {
	for {
		if mounted, err := Is(path); err != nil || !mounted {
			return err
		}
		err := UnmountTop(path)
		if errors.Is(err, unix.EBUSY) {
			err = unmountBusy(path)
		}
		if err != nil {
			if mounted, errIs := Is(path); mounted || errIs != nil { // Otherwise somebody else was quicker.
				return err
			}
		}
	}
}

// UnmountTop removes the topmost mount at path, and nothing else.
func UnmountTop(path string) error {
	defer failpoint.Around()()
	if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

func unmountBusy(path string) error {
	below, err := Under(path)
	if err != nil {
		return err
	}
	for _, point := range below {
		if point != path {
			_ = UnmountTop(point) // A mount that stays keeps path busy, which is reported below.
		}
	}
	return UnmountPatiently(path)
}

// UnmountPatiently is UnmountTop with retries, because a concurrent statfs, or a fork in this process, keeps a mount
// busy for a moment. If the mount stays busy, the error names the processes that use it.
func UnmountPatiently(path string) error {
	for pause := time.Millisecond; ; pause *= 2 {
		if err := UnmountTop(path); !errors.Is(err, unix.EBUSY) {
			return err
		}
		if pause > 200*time.Millisecond {
			return fmt.Errorf("%s is in use (%w): %s", path, unix.EBUSY, firstFew(openers(linksTo(path))))
		}
		time.Sleep(pause)
	}
}

// Remove unmounts path and removes the empty mount point, which also drops the
// copies that other mount namespaces hold.
func Remove(path string) error {
	defer failpoint.Around()()
	if err := Unmount(path); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().IsRegular() && info.Size() > 0:
		return fmt.Errorf("%s was written to while nothing was mounted on it; move it away", path)
	}
	err = os.Remove(path)
	if errors.Is(err, unix.ENOTEMPTY) {
		return fmt.Errorf("%s holds files that were written while nothing was mounted on it; move them away", path)
	}
	return err
}

// DropBelow lazily removes the mounts below dir. It is only for copies, whose
// originals stay mounted.
func DropBelow(dir string) error {
	points, err := Under(dir)
	for _, point := range points {
		if point != dir {
			// This fails if the mount has already gone with its parent.
			_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
	}
	return err
}

// Under lists the mount points at and below dir, last mounted first. It reads
// the whole mount table.
func Under(dir string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return nil, err
	}
	points := make([]string, len(mounts))
	for i, m := range mounts {
		points[i] = m.Mountpoint
	}
	slices.Reverse(points)
	return points, nil
}
