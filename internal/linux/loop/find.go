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

// Find opens the device that holds the file. The hint is tried first.
func Find(path, hint string) (*Device, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT == unix.S_IFREG && unopened(path) {
		return nil, ErrNotAttached
	}
	if hint != "" {
		if d, err := openIfHolding(filepath.Base(hint), &st); err == nil {
			return d, nil
		}
	}
	attached, err := filepath.Glob("/sys/block/loop*/loop")
	if err != nil {
		return nil, err
	}
	for _, dir := range attached {
		if d, err := openIfHolding(filepath.Base(filepath.Dir(dir)), &st); !errors.Is(err, ErrNotAttached) {
			return d, err
		}
	}
	return nil, ErrNotAttached
}

// unopened spares Find its pass over all devices: the kernel grants a write
// lease only on a file that nothing else, loop devices included, has open.
func unopened(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing does it too, unless a fork holds the file
	return true
}

func openIfHolding(name string, file *unix.Stat_t) (*Device, error) {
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
	}
	return d, nil
}

// Release takes the file off its device, once that is proved free. It is
// content if the file is missing or on no device.
func Release(path, hint string) error {
	defer failpoint.Around()()
	for pause := time.Millisecond; ; pause *= 2 {
		d, err := Find(path, hint)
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
