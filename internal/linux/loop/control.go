package loop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var errNoControl = errors.New("loop devices are unavailable; run `modprobe loop`, " +
	"or in a container mount the host's /dev at /dev")

// configureMu serialises configure, since the kernel would offer the same free device to concurrent callers.
var configureMu sync.Mutex

// Available reports why loop devices cannot be made, if they cannot.
func Available() error {
	f, err := openControl()
	if err != nil {
		return err
	}
	return f.Close()
}

func openControl() (*os.File, error) {
	f, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoControl, err)
	}
	return f, nil
}

func control(request uint, number int) (int, error) {
	f, err := openControl()
	if err != nil {
		return 0, err
	}
	defer f.Close()
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), uintptr(request), uintptr(number))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}

// recycle removes and recreates a free device whose discards are turned off. The kernel keeps that setting for the
// device's next user, and does not allow it to be undone. This is safe, because the kernel refuses to remove a device
// that is attached or open.
func recycle(path string) {
	name := filepath.Base(path)
	number, err := strconv.Atoi(strings.TrimPrefix(name, "loop"))
	if err != nil || !discardsOff(name) {
		return
	}
	if _, err := control(unix.LOOP_CTL_REMOVE, number); err == nil {
		_, _ = control(unix.LOOP_CTL_ADD, number) // If this fails, the next user adds the device.
	}
}
