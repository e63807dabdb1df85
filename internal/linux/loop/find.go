package loop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/mount"
)

// ErrNotAttached means that no loop device holds the file.
var ErrNotAttached = errors.New("not on a loop device")

// Find opens the loop device to which Berth has attached the file. It first tries hint, the device on which the file
// was last seen. If an image is attached only to a device that Berth did not set up, Find fails with EBUSY, because a
// second device would let two mounts destroy the filesystem.
func Find(path, hint string) (*Device, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	isImage := st.Mode&unix.S_IFMT == unix.S_IFREG
	if isImage && unopened(path) {
		return nil, ErrNotAttached
	}
	if hint != "" {
		if d, err := openIfHolding(filepath.Base(hint), path, &st, true); err == nil {
			return d, nil
		}
	}
	attached, err := filepath.Glob("/sys/block/loop*/loop")
	if err != nil {
		return nil, err
	}
	outcome := ErrNotAttached
	for _, dir := range attached {
		// A path that is not an image is the stage path of a read-only raw volume. Only Berth knows that path, so a
		// device that bears its name counts as being on record.
		name := filepath.Base(filepath.Dir(dir))
		switch d, err := openIfHolding(name, path, &st, !isImage); {
		case errors.Is(err, errForeign) && isImage:
			outcome = fmt.Errorf("%s is in use (%w): it is on /dev/%s, which Berth did not set up; "+
				"unmount that, or `cryptsetup close` what is on it, and run `losetup -d /dev/%[3]s` if it stays",
				path, unix.EBUSY, name)
		case !errors.Is(err, errForeign) && !errors.Is(err, ErrNotAttached):
			return d, err
		}
	}
	return nil, outcome
}

var errForeign = errors.New("on somebody else's loop device")

// unopened reports whether nothing has the file open, which lets Find skip its scan of all devices. The kernel grants a
// write lease only on a file that nothing else, loop devices included, has open.
func unopened(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	// Unlock explicitly, because closing is not enough while a forked child still has the descriptor.
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return true
}

// openIfHolding opens the named device if the file backs it and Berth set it up. See madeByBerth for onRecord.
func openIfHolding(name, path string, file *unix.Stat_t, onRecord bool) (*Device, error) {
	d, err := open(name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		return nil, ErrNotAttached
	} else if err != nil {
		return nil, err
	}
	info, err := unix.IoctlLoopGetStatus64(d.fd())
	if err != nil || info.Device != file.Dev || info.Inode != file.Ino {
		d.Close()
		return nil, ErrNotAttached
	} else if !madeByBerth(info, path, onRecord) {
		d.Close()
		return nil, errForeign
	}
	return d, nil
}

// Release detaches the file from its loop device, after checking that the device is not in use. It succeeds if the file
// is missing or is not attached.
func Release(path, hint string) error {
	return release(hint, func(hint string) (*Device, error) { return Find(path, hint) })
}

// ReleaseLost is Release for a file that has been deleted, or whose filesystem has failed.
// It frees the device only if the kernel still names that file as the device's.
func ReleaseLost(path, device string) error {
	return release(device, func(string) (*Device, error) {
		if !backedBy(device, path) {
			return nil, ErrNotAttached
		}
		d, err := open(filepath.Base(device), os.O_RDONLY)
		if errors.Is(err, unix.ENXIO) {
			return nil, ErrNotAttached
		}
		// Check again, because the backing file could still change until the device was open.
		if err == nil && !backedBy(device, path) {
			d.Close()
			return nil, ErrNotAttached
		}
		return d, err
	})
}

func release(hint string, find func(hint string) (*Device, error)) error {
	defer failpoint.Around()()
	for pause := time.Millisecond; ; pause *= 2 {
		d, err := find(hint)
		if errors.Is(err, ErrNotAttached) || errors.Is(err, fs.ErrNotExist) {
			recycle(hint)
			return nil
		} else if err != nil {
			return err
		}
		hint = d.Path()
		if err = block.ProveFree(hint); err == nil {
			// This takes effect at the last close, which may not be ours.
			err = unix.IoctlSetInt(d.fd(), unix.LOOP_CLR_FD, 0)
		}
		d.Close()
		if err != nil && !errors.Is(err, unix.ENXIO) {
			return err
		}
		if pause > time.Second {
			return fmt.Errorf("%s is in use (%w): %s", hint, unix.EBUSY, mount.Holders(hint))
		}
		time.Sleep(pause)
	}
}
