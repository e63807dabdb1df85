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

// ErrNotEnforced means that a filesystem does not enforce quotas on directories.
var ErrNotEnforced = errors.New("it enforces no quota on directories; mount XFS with prjquota, make ext4 with " +
	"`-O quota,project` and mount it with prjquota, or run `btrfs quota enable`")

// ErrNoGroup means that a directory is neither a project nor a subvolume of its own, as
// after it was copied. A limit set on it would apply to whatever contains it.
var ErrNoGroup = errors.New("it has no quota group of its own")

var native = binary.NativeEndian

// A directory is an open directory, and whether it is on btrfs.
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
	_ = unix.Fstatfs(int(f.Fd()), &st) // If this fails, the next call on f fails too.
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
	state[0] = 1 // This is the version of struct fs_quota_statv.
	if d.quotactl(getState, 0, state) != nil || native.Uint16(state[2:])&projectsEnforced == 0 {
		return ErrNotEnforced
	}
	return nil
}

// Make creates a directory that can be limited, or completes one that an interrupted call began. It must not be called
// concurrently on the same filesystem.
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

// Enrol assigns a new project id to a directory and everything in it, unless the directory has one. For a plain
// directory on btrfs it fails with ErrNoGroup, since a directory cannot become a subvolume.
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
	// The directory itself is changed last, so if it has an id, the whole walk has finished.
	return tree.EachFile(ctx, path, func(file *os.File, isDir bool) error {
		const inherit = 0x200 // FS_XFLAG_PROJINHERIT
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
		}
		limit, bytes, inodes := native.Uint64(use), native.Uint64(use[16:]), native.Uint64(use[40:])
		if limit == 0 && bytes == 0 && inodes == 0 {
			return id, nil
		}
	}
}

// Limit sets how many bytes a directory that Make created may use. A limit of 0 removes the limit. The change is
// durable once the filesystem is synced.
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
		request := make([]byte, 48) // The qgroup id is left 0, which means the directory's own subvolume.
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

// The ioctl and quotactl requests, with their values on amd64 and arm64.
const (
	getAttributes = 0x801c581f // FS_IOC_FSGETXATTR
	setAttributes = 0x401c5820 // FS_IOC_FSSETXATTR
	btrfsInfo     = 0x8400941f // BTRFS_IOC_FS_INFO
	btrfsCreate   = 0x5000940e // BTRFS_IOC_SUBVOL_CREATE
	btrfsLimit    = 0x8030942b // BTRFS_IOC_QGROUP_LIMIT
	btrfsLookup   = 0xd0009412 // BTRFS_IOC_INO_LOOKUP

	getState      = 0x5808   // Q_XGETQSTATV
	getQuota      = 0x800007 // Q_GETQUOTA
	setQuota      = 0x800008 // Q_SETQUOTA
	diskQuotaSize = 72       // sizeof(struct if_dqblk)
)

func (d directory) ioctl(request uintptr, arg []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), request, uintptr(unsafe.Pointer(&arg[0]))); errno != 0 {
		return errno
	}
	return nil
}

func (d directory) quotactl(command uintptr, id uint32, arg []byte) error {
	const projects = 2 // PRJQUOTA
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD,
		d.Fd(), command<<8|projects, uintptr(id), uintptr(unsafe.Pointer(&arg[0])), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
