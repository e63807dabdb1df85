package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A process is another one's directory in /proc.
type process string

func processes() (others []process) {
	self, _ := os.Readlink("/proc/self")
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if filepath.Base(dir) != self {
			others = append(others, process(dir))
		}
	}
	return others
}

func (p process) String() string {
	name, _ := os.ReadFile(string(p) + "/comm")
	return fmt.Sprintf("process %s (%s)", filepath.Base(string(p)), strings.TrimSpace(string(name)))
}

// hasOpen reports whether the link to one of the process's files is picked.
func (p process) hasOpen(picked func(link string) bool) bool {
	links, _ := filepath.Glob(string(p) + "/fd/*")
	return slices.ContainsFunc(append(links, string(p)+"/cwd", string(p)+"/exe"), picked)
}

// tables remembers the mounts of each namespace.
type tables map[string]Table

// of returns a process's mounts, and whether its namespace is new to t.
func (t tables) of(p process) (table Table, isNew bool) {
	namespace, err := os.Readlink(string(p) + "/ns/mnt")
	if table, known := t[namespace]; known || err != nil {
		return table, false
	}
	if f, err := os.Open(string(p) + "/mountinfo"); err == nil {
		t[namespace], _ = mountinfo.GetMountsFromReader(f, nil)
		_ = f.Close()
	}
	return t[namespace], true
}

// Holders says where a block device is still mounted, in any mount namespace, or who
// has a file of it open. It is slow, and meant for explaining a failure.
func Holders(device string) string {
	var found []string
	seen := tables{}
	for _, p := range processes() {
		if table, isNew := seen.of(p); isNew {
			if i := slices.IndexFunc(table, func(m *mountinfo.Info) bool { return m.Source == device }); i >= 0 {
				found = append(found, fmt.Sprintf("%s has it mounted at %s", p, table[i].Mountpoint))
			}
		}
	}
	var node unix.Stat_t
	if len(found) > 0 || unix.Stat(device, &node) != nil {
		return firstFew(found)
	}
	return openers(func(link string) bool {
		var st unix.Statx_t
		return unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st) == nil &&
			(unix.Mkdev(st.Dev_major, st.Dev_minor) == node.Rdev || st.Mode&unix.S_IFMT == unix.S_IFBLK && unix.Mkdev(st.Rdev_major, st.Rdev_minor) == node.Rdev)
	})
}

// linksTo picks the links to path, and to what is in it.
func linksTo(path string) func(link string) bool {
	return func(link string) bool {
		target, _ := os.Readlink(link)
		return within(target, path)
	}
}

// openers names the processes that have a picked file open.
func openers(picked func(link string) bool) string {
	var found []string
	for _, p := range processes() {
		if p.hasOpen(picked) {
			found = append(found, p.String()+" has it open")
		}
	}
	return firstFew(found)
}

func firstFew(items []string) string {
	if len(items) == 0 {
		return "something still uses it"
	}
	return strings.Join(items[:min(len(items), 3)], ", ")
}

// ProveUnused fails with EBUSY if a process has something in a directory open, or has
// it mounted in another namespace. It is to a directory what O_EXCL is to a device.
func ProveUnused(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	for pause := 10 * time.Millisecond; ; pause *= 4 { // a listing passes
		found, err := usersOf(dir)
		if err != nil || len(found) == 0 {
			return err
		} else if pause > 200*time.Millisecond {
			return fmt.Errorf("%s is in use (%w): %s", dir, unix.EBUSY, firstFew(found))
		}
		time.Sleep(pause)
	}
}

func usersOf(dir string) (found []string, err error) {
	own, err := ReadTable()
	namespace, _ := os.Readlink("/proc/thread-self/ns/mnt")
	seen, place := tables{namespace: own}, own.Place(dir)
	// Every namespace has a copy of a disk's own mount, under whatever path.
	isDisk := slices.ContainsFunc(own, func(m *mountinfo.Info) bool { return m.Mountpoint == dir })
	for _, p := range processes() {
		table, isNew := seen.of(p)
		if i := slices.IndexFunc(table, func(m *mountinfo.Info) bool {
			return isNew && !isDisk && place.shownBy(m) && !within(m.Mountpoint, dir)
		}); i >= 0 {
			found = append(found, fmt.Sprintf("%s has it mounted at %s", p, table[i].Mountpoint))
		} else if p.hasOpen(func(link string) bool {
			target, _ := os.Readlink(link)
			return filepath.IsAbs(target) && place.holds(table.Place(target))
		}) {
			found = append(found, p.String()+" has it open")
		}
	}
	return found, err
}
