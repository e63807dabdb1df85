package block

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// An ID identifies a drive across reboots, whichever name the kernel gives it. It is empty for a drive that has no
// stable identifier, such as a virtual disk without a serial number.
type ID string

// Identify returns the ID of the device with the given number.
func Identify(number uint64) ID {
	dir, err := filepath.EvalSymlinks(sysDir(number))
	if err != nil {
		return ""
	}
	return identify(dir)
}

func identify(dir string) ID {
	// A partition is identified by its drive and its first sector.
	if start := attribute(dir, "start"); start != "" {
		if whole := identify(filepath.Dir(dir)); whole != "" {
			return whole + ID("@"+start)
		}
		return ""
	}
	if attribute(dir, "loop/backing_file") != "" {
		return identifyLoop(dir)
	}
	for _, name := range []string{"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial", "device/serial"} {
		if value := attribute(dir, name); value != "" {
			return ID(filepath.Base(name) + ":" + strings.Join(strings.Fields(value), "_"))
		}
	}
	return ""
}

func identifyLoop(dir string) ID {
	path, err := Node(filepath.Base(dir))
	if err != nil {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	info, err := unix.IoctlLoopGetStatus64(int(f.Fd()))
	if err != nil {
		return ""
	}
	return ID(fmt.Sprintf("file:%d:%d+%d", info.Device, info.Inode, info.Offset))
}

// IsDrive reports whether path is a block device with the given id. An empty id matches any block device.
func IsDrive(path string, id ID) bool {
	number, err := Number(path)
	return err == nil && (id == "" || id == Identify(number))
}

// Locate returns the current device node of a drive. It first tries hint, the path at which the drive was last seen.
func Locate(id ID, hint string) (string, error) {
	if number, err := Number(hint); err == nil && Identify(number) == id {
		return filepath.EvalSymlinks(hint)
	}
	links, err := filepath.Glob("/sys/class/block/*")
	if err != nil {
		return "", err
	}
	var names []string
	for _, link := range links {
		if dir, err := filepath.EvalSymlinks(link); err == nil && identify(dir) == id {
			names = append(names, filepath.Base(dir))
		}
	}
	switch len(names) {
	case 0:
		return "", fmt.Errorf("drive %s, last seen at %s, is not connected", id, hint)
	case 1:
		return Node(names[0])
	}
	return "", fmt.Errorf("drive %s is no longer at %s, and %s all claim to be it; point that path at the right one",
		id, hint, strings.Join(names, ", "))
}

// Node returns the path in /dev of the device that the kernel calls name. It creates the node if it is missing, as it
// may be in a container that has its own /dev.
func Node(name string) (string, error) {
	var major, minor uint32
	if _, err := fmt.Sscanf(attribute("/sys/class/block/"+name, "dev"), "%d:%d", &major, &minor); err != nil {
		return "", fmt.Errorf("/sys/class/block has no device %s: %w", name, fs.ErrNotExist)
	}
	path, want := "/dev/"+name, unix.Mkdev(major, minor)
	number, err := Number(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := unix.Mknod(path, unix.S_IFBLK|0o600, int(want)); err != nil && !errors.Is(err, unix.EEXIST) {
			return "", fmt.Errorf("cannot create %s; in a container, mount the host's /dev at /dev: %w", path, err)
		}
		return path, nil
	}
	if err == nil && number != want {
		err = fmt.Errorf("%s is not the kernel's %s; in a container, mount the host's /dev at /dev", path, name)
	}
	return path, err
}

// Holding returns the device that the filesystem at path is mounted from.
func Holding(path string) (string, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	dir, err := filepath.EvalSymlinks(sysDir(st.Dev))
	if err != nil {
		return "", err
	}
	return Node(filepath.Base(dir))
}

// Partitioned reports whether the kernel knows partitions on the device.
func Partitioned(number uint64) bool {
	parts, _ := filepath.Glob(sysDir(number) + "/*/partition")
	return len(parts) > 0
}

// Overlap reports whether two devices are the same, or one is a partition of the other.
func Overlap(a, b uint64) bool {
	dirA, errA := filepath.EvalSymlinks(sysDir(a))
	dirB, errB := filepath.EvalSymlinks(sysDir(b))
	return a == b || errA == nil && errB == nil && (filepath.Dir(dirA) == dirB || filepath.Dir(dirB) == dirA)
}

func sysDir(number uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))
}

func attribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(value))
}
