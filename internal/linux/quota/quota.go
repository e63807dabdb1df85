// Package quota limits the size of a directory: with a project quota on XFS and
// ext4, and as a subvolume with a qgroup on btrfs.
package quota

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/tree"
)

// ErrNotEnforced means that a filesystem would not hold a directory to a limit.
var ErrNotEnforced = errors.New("it enforces no quota on directories; mount XFS with prjquota, make ext4 with " +
	"`-O quota,project` and mount it with prjquota, or run `btrfs quota enable`")

// ErrNoGroup means that a directory is neither a project nor a subvolume of its own, as
// after it was copied. A limit set on it would apply to whatever contains it.
var ErrNoGroup = errors.New("it has no quota group of its own")

var native = binary.NativeEndian

// A directory is an open one, and its filesystem's type.
type directory struct {
	*os.File
	btrfs bool
}

func open(path string) (directory, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return directory{}, err
	}
	var st unix.Statfs_t
	_ = unix.Fstatfs(int(f.Fd()), &st) // then the next call fails too
	return directory{f, st.Type == unix.BTRFS_SUPER_MAGIC}, nil
}

// Check fails with ErrNotEnforced unless limits hold in the directory at path.
func Check(path string) error {
	d, err := open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	if d.btrfs {
		dir, err := d.qgroups()
		if err != nil {
			return err
		} else if _, err := os.Stat(dir); err != nil {
			return ErrNotEnforced
		}
		return nil
	}
	const projectsEnforced = 1 << 5
	state := make([]byte, 160)
	state[0] = 1 // the version of fs_quota_statv
	if d.quotactl(getState, 0, state) != nil || native.Uint16(state[2:])&projectsEnforced == 0 {
		return ErrNotEnforced
	}
	return nil
}

// Make creates a directory that can be limited, or finishes one that a call began.
// Calls on one filesystem must not race.
func Make(ctx context.Context, path string) error {
	defer failpoint.Around()()
	parent, err := open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	if parent.btrfs {
		request := make([]byte, 4096)
		copy(request[8:len(request)-1], filepath.Base(path))
		if err := parent.ioctl(btrfsCreate, request); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return Enrol(ctx, path)
}

// Enrol makes a directory, and all that is in it, a project, unless it is one. On btrfs it
// fails with ErrNoGroup, since a directory cannot become a subvolume.
func Enrol(ctx context.Context, path string) error {
	d, err := open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	if _, err := d.group(); !errors.Is(err, ErrNoGroup) || d.btrfs {
		return err
	}
	id, err := d.unusedProject()
	if err != nil {
		return err
	}
	// The directory itself comes last, so that its id stands for a finished walk.
	return tree.EachFile(ctx, path, func(file *os.File, isDir bool) error {
		const inherit = 0x200
		entry := directory{File: file}
		attributes, _, err := entry.project()
		if err != nil {
			return err
		}
		if isDir {
			native.PutUint32(attributes, native.Uint32(attributes)|inherit)
		}
		native.PutUint32(attributes[12:], id)
		return entry.ioctl(setAttributes, attributes)
	})
}

func (d directory) unusedProject() (uint32, error) {
	for {
		id, use := firstProject+rand.Uint32N(firstProject), make([]byte, diskQuotaSize)
		if err := d.quotactl(getQuota, id, use); err != nil && !errors.Is(err, unix.ENOENT) {
			return 0, err
		} else if native.Uint64(use)|native.Uint64(use[16:])|native.Uint64(use[40:]) == 0 { // no limit, bytes or inodes
			return id, nil
		}
	}
}

// Limit sets how many bytes a directory from Make may take; 0 lifts the limit. That is
// durable once its filesystem is synced.
func Limit(path string, bytes int64) error {
	defer failpoint.Around()()
	d, err := open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	id, err := d.group()
	if err == nil && d.btrfs {
		const maxReferenced = 1
		request := make([]byte, 48) // for the directory's own subvolume
		native.PutUint64(request[8:], maxReferenced)
		native.PutUint64(request[16:], uint64(bytes))
		if bytes == 0 {
			native.PutUint64(request[16:], ^uint64(0))
		}
		err = d.ioctl(btrfsLimit, request)
	} else if err == nil {
		err = d.limitProject(uint32(id), bytes)
	}
	if err != nil {
		return fmt.Errorf("set the quota of %s: %w", path, err)
	}
	return nil
}

func (d directory) limitProject(id uint32, bytes int64) error {
	const blockLimits = 1
	limits := make([]byte, diskQuotaSize)
	native.PutUint64(limits, uint64(bytes+1023)/1024)
	native.PutUint32(limits[64:], blockLimits)
	return d.quotactl(setQuota, id, limits)
}

// Berth's project ids start far above those that people choose.
const firstProject = 1 << 30

// project returns a directory's fsxattr, and its project id if that is one of Berth's.
func (d directory) project() (attributes []byte, id uint32, err error) {
	attributes = make([]byte, 28)
	err = d.ioctl(getAttributes, attributes)
	if native.Uint32(attributes[12:]) >= firstProject {
		id = native.Uint32(attributes[12:])
	}
	return attributes, id, err
}

// The requests, as on amd64 and arm64.
const (
	getAttributes = 0x801c581f
	setAttributes = 0x401c5820
	btrfsInfo     = 0x8400941f
	btrfsCreate   = 0x5000940e
	btrfsLimit    = 0x8030942b
	btrfsLookup   = 0xd0009412

	getState      = 0x5808
	getQuota      = 0x800007
	setQuota      = 0x800008
	diskQuotaSize = 72
)

func (d directory) ioctl(request uintptr, arg []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), request, uintptr(unsafe.Pointer(&arg[0]))); errno != 0 {
		return errno
	}
	return nil
}

func (d directory) quotactl(command uintptr, id uint32, arg []byte) error {
	const projects = 2
	if _, _, errno := unix.Syscall6(
		unix.SYS_QUOTACTL_FD,
		d.Fd(),
		command<<8|projects,
		uintptr(id),
		uintptr(unsafe.Pointer(&arg[0])),
		0,
		0,
	); errno != 0 {
		return errno
	}
	return nil
}
