// Package cgroup limits the I/O of processes on one block device, through the file io.max of cgroup v2. It writes to
// the cgroup that a workload has already, so the workload stays under its other limits and its service manager.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Tree is the directory at which the cgroup v2 hierarchy is mounted.
type Tree string

// Usual is where every distribution mounts it.
const Usual Tree = "/sys/fs/cgroup"

// A Group is the path of a cgroup from the top of its tree, such as /system.slice/db.service.
type Group string

// controllers are those that a limit needs. Without memory, the kernel does not know whose buffered writes it flushes.
var controllers = []string{"io", "memory"}

func (t Tree) file(g Group, name string) string { return path.Join(string(t), string(g), name) }

func (t Tree) words(g Group, name string) ([]string, error) {
	text, err := os.ReadFile(t.file(g, name))
	return strings.Fields(string(text)), err
}

// write writes to one of the kernel's files, and never creates one.
func (t Tree) write(g Group, name, text string) error {
	f, err := os.OpenFile(t.file(g, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

// CanLimit says why no limit can be enforced in this tree, or returns nil.
func (t Tree) CanLimit() error {
	available, err := t.words("/", "cgroup.controllers")
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("I/O limits need cgroup v2 at " + string(Usual) + ", and this machine has cgroup v1 or " +
			"none there; boot it with systemd.unified_cgroup_hierarchy=1")
	} else if err != nil {
		return err
	}
	for _, name := range controllers {
		if !slices.Contains(available, name) {
			return fmt.Errorf("I/O limits need the cgroup controller %s, which this kernel lacks or has disabled", name)
		}
	}
	if err := unix.Access(t.file("/", "cgroup.subtree_control"), unix.W_OK); err != nil {
		return fmt.Errorf("I/O limits need a writable %s: %w", Usual, err)
	}
	return nil
}

// Limits are the most operations and bytes each second. Zero means no limit.
type Limits struct{ ReadIOPS, WriteIOPS, ReadBPS, WriteBPS int64 }

func deviceName(device uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
}

// line returns the limits of a device as io.max shows them.
func (l Limits) line(device uint64) string {
	value := func(limit int64) string {
		if limit == 0 {
			return "max"
		}
		return strconv.FormatInt(limit, 10)
	}
	return fmt.Sprintf("%s rbps=%s wbps=%s riops=%s wiops=%s", deviceName(device),
		value(l.ReadBPS), value(l.WriteBPS), value(l.ReadIOPS), value(l.WriteIOPS))
}

// Enforces reports whether a cgroup has just these limits for a device. They must not all be zero.
func (t Tree) Enforces(g Group, device uint64, l Limits) bool {
	enabled, _ := t.words(g, "cgroup.controllers") // A cgroup that cannot be read is not known to enforce anything.
	text, _ := os.ReadFile(t.file(g, "io.max"))
	return hasControllers(enabled) && slices.Contains(strings.Split(string(text), "\n"), l.line(device))
}

func hasControllers(enabled []string) bool {
	return !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(enabled, name) })
}

// Limit sets a cgroup's limits for a device. It first turns the controllers on in the cgroups above.
func (t Tree) Limit(g Group, device uint64, l Limits) error {
	if err := t.enableControllers(g); err != nil {
		return fmt.Errorf("the controllers io and memory cannot be turned on for cgroup %s: %w", g, err)
	}
	err := t.write(g, "io.max", l.line(device))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cgroup %s has gone, or this kernel was built without CONFIG_BLK_DEV_THROTTLING: %w", g, err)
	}
	return err
}

func (t Tree) enableControllers(g Group) error {
	enabled, err := t.words(g, "cgroup.controllers")
	if err != nil || hasControllers(enabled) || g == "/" {
		return err
	}
	parent := Group(path.Dir(string(g)))
	if err := t.enableControllers(parent); err != nil {
		return err
	}
	return t.write(parent, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
}

// Lift removes a cgroup's limits for a device. It succeeds if either of the two has gone.
func (t Tree) Lift(g Group, device uint64) error {
	err := t.write(g, "io.max", Limits{}.line(device))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
