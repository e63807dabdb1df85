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

// A process is the /proc directory of another process.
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

// stillMounted describes a mount in this namespace, which the user can remove without ending any process.
func stillMounted(point string) string {
	return fmt.Sprintf("it is mounted at %s; unmount that with `umount %[1]s`", point)
}

func (p process) hasMounted(point string) string {
	return fmt.Sprintf("%s has it mounted at %s, in another mount namespace; end that process, or unmount it there",
		p, point)
}

// hasOpen reports whether any of the process's open files, its working directory or its executable matches. The
// predicate is given the file's link in /proc.
func (p process) hasOpen(matches func(link string) bool) bool {
	links, _ := filepath.Glob(string(p) + "/fd/*")
	return slices.ContainsFunc(append(links, string(p)+"/cwd", string(p)+"/exe"), matches)
}

// tables caches the mount table of each mount namespace.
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
	own, _ := ReadTable() // If this fails, the tables of the other processes still give an answer.
	if i := slices.IndexFunc(own, func(m *mountinfo.Info) bool { return m.Source == device }); i >= 0 {
		return stillMounted(own[i].Mountpoint)
	}
	seen := tables{}
	for _, p := range processes() {
		if table, isNew := seen.of(p); isNew {
			if i := slices.IndexFunc(table, func(m *mountinfo.Info) bool { return m.Source == device }); i >= 0 {
				found = append(found, p.hasMounted(table[i].Mountpoint))
			}
		}
	}
	if n, isDevice := deviceNumber(device); isDevice && len(found) == 0 {
		found = openers(linksToDevice(n))
	}
	return firstFew(found)
}

func deviceNumber(path string) (device uint64, isDevice bool) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return st.Rdev, err == nil && st.Mode&unix.S_IFMT == unix.S_IFBLK
}

// linksToDevice returns a predicate that matches links to a block device, and to files on it.
func linksToDevice(device uint64) func(link string) bool {
	return func(link string) bool {
		var st unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st) != nil {
			return false
		}
		onDevice := unix.Mkdev(st.Dev_major, st.Dev_minor) == device
		isDevice := st.Mode&unix.S_IFMT == unix.S_IFBLK && unix.Mkdev(st.Rdev_major, st.Rdev_minor) == device
		return onDevice || isDevice
	}
}

// linksTo returns a predicate that matches links to path, and to anything below it.
func linksTo(path string) func(link string) bool {
	return func(link string) bool {
		target, _ := os.Readlink(link)
		return Within(target, path)
	}
}

// openers describes the processes that have a matching file open.
func openers(matches func(link string) bool) (found []string) {
	for _, p := range processes() {
		if p.hasOpen(matches) {
			found = append(found, p.String()+" has it open")
		}
	}
	return found
}

func firstFew(items []string) string {
	if len(items) == 0 {
		return "something still uses it"
	}
	return strings.Join(items[:min(len(items), 3)], ", ")
}

// ProveUnused checks that nothing uses the device or directory at path. It fails with EBUSY if a process has the
// device, or a file in the directory, open, or if the directory is mounted elsewhere in any namespace. Opening with
// O_EXCL detects none of these.
func ProveUnused(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	// Retry, because a brief user such as ls or blkid soon goes away.
	for pause := 10 * time.Millisecond; ; pause *= 4 {
		found, err := usersOf(path)
		if err != nil || len(found) == 0 {
			return err
		} else if pause > time.Second {
			return fmt.Errorf("%s is in use (%w): %s", path, unix.EBUSY, firstFew(found))
		}
		time.Sleep(pause)
	}
}

// hasOriginalOf reports whether a mount is only a copy of one in the table. Other namespaces
// have such copies, some below a prefix such as /host.
func (t Table) hasOriginalOf(m *mountinfo.Info) bool {
	return slices.ContainsFunc(t, func(o *mountinfo.Info) bool {
		return o.Root == m.Root && strings.HasSuffix(m.Mountpoint, o.Mountpoint)
	})
}

func usersOf(dir string) (found []string, err error) {
	if device, isDevice := deviceNumber(dir); isDevice {
		return openers(linksToDevice(device)), nil
	}
	own, err := ReadTable()
	namespace, _ := os.Readlink("/proc/thread-self/ns/mnt")
	seen, place := tables{namespace: own}, own.Place(dir)
	inside := slices.DeleteFunc(slices.Clone(own), func(m *mountinfo.Info) bool { return !Within(m.Mountpoint, dir) })
	elsewhere := func(m *mountinfo.Info) bool { return place.shownBy(m) && !inside.hasOriginalOf(m) }
	if i := slices.IndexFunc(own, elsewhere); i >= 0 {
		return []string{stillMounted(own[i].Mountpoint)}, err
	}
	for _, p := range processes() {
		table, isNew := seen.of(p)
		opensFileInside := func(link string) bool {
			target, _ := os.Readlink(link)
			return filepath.IsAbs(target) && place.holds(table.Place(target))
		}
		mounted := -1
		if isNew { // Each namespace is reported only once.
			mounted = slices.IndexFunc(table, elsewhere)
		}
		if mounted >= 0 {
			found = append(found, p.hasMounted(table[mounted].Mountpoint))
		} else if p.hasOpen(opensFileInside) {
			found = append(found, p.String()+" has it open")
		}
	}
	return found, err
}
