package stream

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/tree"
)

// An entry is a file of any type in a tree. It is held by an O_PATH descriptor, so it stays the same file whatever
// happens to its name, and holding it does not open a device or follow a link.
type entry struct {
	handle *os.File
	stat   unix.Stat_t
	// summary is set, in place of the handle, for a file that is on another machine.
	summary *summarized
}

// An inode identifies a file. One tree can have several device numbers, if it holds btrfs subvolumes.
type inode struct{ device, number uint64 }

// openTop returns the file or the directory at a path that Berth chose. It returns nil for the empty path.
func openTop(path string) (top *entry, err error) {
	if path == "" {
		return top, nil
	}
	return newEntry(os.OpenFile(path, unix.O_PATH, 0))
}

func newEntry(handle *os.File, err error) (*entry, error) {
	if err != nil {
		return nil, err
	}
	e := &entry{handle: handle}
	if err := unix.Fstat(int(handle.Fd()), &e.stat); err != nil {
		e.close()
		return nil, e.fail("stat", err)
	}
	return e, nil
}

// below returns what is at a path below a directory. It returns nil if there is nothing, or if e is nil.
func (e *entry) below(path string) (found *entry, err error) {
	if e == nil {
		return found, nil
	} else if e.summary != nil {
		return e.summary.child(path)
	}
	found, err = newEntry(tree.OpenBelow(e.handle, path, unix.O_PATH))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return found, nil
	case errors.Is(err, unix.EXDEV):
		return nil, fmt.Errorf("%s/%s is a mount point, and the files of another filesystem are not copied; "+
			"unmount it first", e.handle.Name(), path)
	}
	return found, err
}

func (e *entry) close() {
	if e != nil {
		_ = e.handle.Close()
	}
}

func (e *entry) fail(action string, err error) error {
	return &fs.PathError{Op: action, Path: e.handle.Name(), Err: err}
}

// is reports whether the entry is of a type such as unix.S_IFDIR. Nil is of no type.
func (e *entry) is(fileType uint32) bool { return e != nil && e.stat.Mode&unix.S_IFMT == fileType }

func (e *entry) inode() inode { return inode{e.stat.Dev, e.stat.Ino} }

// path leads to this very file, also if it is a symbolic link.
func (e *entry) path() string { return fmt.Sprintf("/proc/self/fd/%d", e.handle.Fd()) }

// open opens a regular file or a directory, and leaves its access time as it is. It returns nil if e is nil or
// is on another machine.
func (e *entry) open(flags int) (file *os.File, err error) {
	if e == nil || e.summary != nil {
		return file, nil
	} else if !e.is(unix.S_IFREG) && !e.is(unix.S_IFDIR) {
		return nil, fmt.Errorf("%s is neither a regular file nor a directory", e.handle.Name())
	}
	fd, err := unix.Open(e.path(), flags|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EPERM) { // A file server may not take root for the owner.
		fd, err = unix.Open(e.path(), flags|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, e.fail("open", err)
	}
	return os.NewFile(uintptr(fd), e.handle.Name()), nil
}

// names lists a directory, which may be nil.
func (e *entry) names() ([]string, error) {
	if e != nil && e.summary != nil {
		return e.summary.Names, nil
	}
	dir, err := e.open(unix.O_RDONLY)
	if dir == nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if errors.Is(err, fs.ErrNotExist) { // It has just been removed.
		return nil, nil
	}
	return names, err
}

// dataBytes returns the most data that a regular file can have, leaving its holes out.
func (e *entry) dataBytes() int64 {
	if !e.is(unix.S_IFREG) {
		return 0
	}
	return min(e.stat.Size, e.stat.Blocks*512)
}

// linkTarget returns what a symbolic link says, and "" for any other file.
func (e *entry) linkTarget() (string, error) {
	if !e.is(unix.S_IFLNK) {
		return "", nil
	} else if e.summary != nil {
		return e.summary.Target, nil
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(e.handle.Fd()), "", buffer)
	if err != nil {
		return "", e.fail("read the link", err)
	}
	return string(buffer[:n]), nil
}

func (e *entry) attributes() (attributes, error) {
	if e.summary != nil {
		return e.summary.attributes, nil
	}
	st := &e.stat
	a := attributes{
		mode: st.Mode, uid: st.Uid, gid: st.Gid, device: st.Rdev, extended: map[string]string{},
		modified: time.Unix(st.Mtim.Unix()), accessed: time.Unix(st.Atim.Unix()),
	}
	names, err := e.extendedNames()
	for _, name := range names {
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Getxattr(e.path(), name, buffer) })
		if err == nil {
			a.extended[name] = value
		} else if justRemoved := errors.Is(err, unix.ENODATA); !justRemoved {
			return a, e.fail("read the attribute "+name+" of", err)
		}
	}
	return a, err
}

// extendedNames lists the extended attributes that can go with a file to another filesystem.
func (e *entry) extendedNames() (names []string, err error) {
	list, err := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(e.path(), buffer) })
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, e.fail("list the attributes of", err)
	}
	for name := range strings.SplitSeq(list, "\x00") {
		if isPortable(name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// isPortable is false for what only one filesystem has, such as the properties of btrfs, and the second names under
// which XFS shows ACLs.
func isPortable(name string) bool {
	switch namespace, rest, _ := strings.Cut(name, "."); namespace {
	case "user", "security":
		return true
	case "trusted":
		return !strings.HasPrefix(rest, "SGI_ACL_")
	}
	return name == "system.posix_acl_access" || name == "system.posix_acl_default"
}

// readSized returns what a call of the xattr family reads. It first tries a buffer that is nearly always enough.
func readSized(read func([]byte) (int, error)) (string, error) {
	buffer := make([]byte, 256)
	n, err := read(buffer)
	if errors.Is(err, unix.ERANGE) {
		buffer = make([]byte, 64<<10) // The kernel allows no more.
		n, err = read(buffer)
	}
	return string(buffer[:max(n, 0)]), err
}

// setAttributes goes in this order because a new owner clears the set-id bits and the capabilities, and an ACL
// changes the mode.
func (e *entry) setAttributes(a attributes) error {
	if err := unix.Fchownat(int(e.handle.Fd()), "", int(a.uid), int(a.gid), unix.AT_EMPTY_PATH); err != nil {
		return e.fail("set the owner of", err)
	}
	if err := e.setExtended(a.extended); err != nil {
		return err
	}
	if !e.is(unix.S_IFLNK) {
		if err := unix.Chmod(e.path(), a.mode&^unix.S_IFMT); err != nil {
			return e.fail("set the mode of", err)
		}
	}
	timespec := func(t time.Time) unix.Timespec { return unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())} }
	if err := unix.UtimesNano(e.path(), []unix.Timespec{timespec(a.accessed), timespec(a.modified)}); err != nil {
		return e.fail("set the times of", err)
	}
	return nil
}

// seLinuxLabel is an attribute that SELinux gives to every file, and does not let anybody remove.
const seLinuxLabel = "security.selinux"

func (e *entry) setExtended(wanted map[string]string) error {
	present, err := e.extendedNames() // A new file may have inherited an ACL.
	if err != nil {
		return err
	}
	for _, name := range present {
		if _, stays := wanted[name]; stays || name == seLinuxLabel {
			continue
		}
		if err := unix.Removexattr(e.path(), name); err != nil {
			return e.fail("remove the attribute "+name+" of", err)
		}
	}
	for name, value := range wanted {
		if err := unix.Setxattr(e.path(), name, []byte(value), 0); err != nil {
			return e.fail("set the attribute "+name+" of", err)
		}
	}
	return nil
}
