package filesystem

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/tool"
)

var (
	// ErrNeedsUnmount means that the kernel will not grow this filesystem while mounted.
	ErrNeedsUnmount = errors.New("the kernel does not let this filesystem grow while it is mounted")
	// ErrUnknownType means that this package cannot grow a filesystem of this type.
	ErrUnknownType = errors.New("only ext4, XFS and btrfs can be grown")
)

// tailSlack is the most that a filesystem leaves unused at the end of its
// device, where there is too little room for another group of blocks.
const tailSlack = 4 << 20

// A resizer measures and grows a mounted filesystem. Its span is the number of bytes of the device that it covers.
type resizer interface {
	span() (int64, error)
	grow(deviceSize int64) error
}

// Grow makes the filesystem that is mounted, writable, at dir fill its device.
// It returns nil only after measuring that it does.
func Grow(dir, device string) error {
	defer failpoint.Around()()
	return withResizer(dir, device, func(m resizer, size int64) error {
		if span, err := m.span(); err != nil || span >= size {
			return err
		}
		// The measurement decides. An error from the ioctl matters only if the filesystem is still too small.
		errGrow := m.grow(size)
		if err := fills(m, size); err != nil {
			return cmp.Or(errGrow, err)
		}
		return nil
	})
}

// Fills returns nil if the filesystem mounted at dir fills its device.
func Fills(dir, device string) error { return withResizer(dir, device, fills) }

// Unfilled returns how many bytes of its device the filesystem at dir covers, or 0 if it fills the device.
func Unfilled(dir, device string) (span int64, err error) {
	err = withResizer(dir, device, func(m resizer, size int64) (err error) {
		if fills(m, size) != nil {
			span, err = m.span()
		}
		return err
	})
	return span, err
}

func fills(m resizer, size int64) error {
	span, err := m.span()
	if err == nil && span+tailSlack < size {
		err = fmt.Errorf("the filesystem spans %d of its device's %d bytes", span, size)
	}
	return err
}

func withResizer(path, device string, f func(m resizer, deviceSize int64) error) error {
	size, err := block.Size(device)
	if err != nil {
		return err
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &st); err != nil {
		return err
	}
	switch st.Type {
	case unix.EXT4_SUPER_MAGIC:
		return f(ext{dir, device, st.Bsize}, size)
	case unix.XFS_SUPER_MAGIC:
		return f(xfs{dir}, size)
	case unix.BTRFS_SUPER_MAGIC:
		return f(btrfs{dir}, size)
	}
	return ErrUnknownType
}

// GrowUnmounted checks an ext filesystem and makes it fill its device.
func GrowUnmounted(ctx context.Context, device string) error {
	if err := block.ProveFree(device); err != nil {
		return err
	}
	// Status 1 means that the check corrected something.
	if _, err := tool.RunToCompletion(ctx, "e2fsck", "-f", "-p", device); err != nil && tool.ExitCode(err) != 1 {
		return fmt.Errorf("%w; %s", err, RepairHint(Ext4, device))
	}
	_, err := tool.RunToCompletion(ctx, "resize2fs", device)
	return err
}

// RemoveLostFound removes the lost+found that mkfs and fsck make, if it is empty.
func RemoveLostFound(root string) { _ = unix.Rmdir(filepath.Join(root, "lost+found")) }

var native = binary.NativeEndian

type ext struct {
	dir       *os.File
	device    string
	blockSize int64
}

// span reads the superblock from the device. That is current, because a mounted ext4 keeps its superblock in the
// device's page cache.
func (e ext) span() (int64, error) {
	f, err := os.Open(e.device)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	const countLow, countHigh, features, is64Bit = 0x4, 0x150, 0x60, 0x80
	super := make([]byte, 1024)
	if _, err := f.ReadAt(super, 1024); err != nil {
		return 0, err
	}
	blocks := int64(binary.LittleEndian.Uint32(super[countLow:]))
	if binary.LittleEndian.Uint32(super[features:])&is64Bit != 0 {
		blocks |= int64(binary.LittleEndian.Uint32(super[countHigh:])) << 32
	}
	return blocks * e.blockSize, nil
}

func (e ext) grow(size int64) error {
	const resizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
	err := ioctl(e.dir, resizeFS, native.AppendUint64(nil, uint64(size/e.blockSize)))
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) {
		return ErrNeedsUnmount
	}
	return err
}

type xfs struct{ dir *os.File }

func (x xfs) geometry() (blockSize, blocks int64, inodePercent uint32, err error) {
	const geometryV1 = 0x80705864 // XFS_IOC_FSGEOMETRY_V1
	g := make([]byte, 112)
	err = ioctl(x.dir, geometryV1, g)
	return int64(native.Uint32(g)), int64(native.Uint64(g[32:])), native.Uint32(g[28:]), err
}

func (x xfs) span() (int64, error) {
	blockSize, blocks, _, err := x.geometry()
	return blockSize * blocks, err
}

func (x xfs) grow(size int64) error {
	const growData = 0x4010586e // XFS_IOC_FSGROWFSDATA
	blockSize, _, inodePercent, err := x.geometry()
	if err != nil {
		return err
	}
	request := make([]byte, 16)
	native.PutUint64(request, uint64(size/blockSize))
	native.PutUint32(request[8:], inodePercent)
	return ioctl(x.dir, growData, request)
}

type btrfs struct{ dir *os.File }

func (b btrfs) span() (int64, error) {
	const deviceInfo = 0xd000941e // BTRFS_IOC_DEV_INFO
	const totalBytes = 32
	info := make([]byte, 4096)
	native.PutUint64(info, 1) // Ask about device 1, since Berth makes only single-device filesystems.
	err := ioctl(b.dir, deviceInfo, info)
	return int64(native.Uint64(info[totalBytes:])), err
}

func (b btrfs) grow(int64) error {
	const resize = 0x50009403 // BTRFS_IOC_RESIZE
	request := make([]byte, 4096)
	copy(request[8:], "max")
	return ioctl(b.dir, resize, request)
}

func ioctl(f *os.File, request uintptr, arg []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(&arg[0]))); errno != 0 {
		return fmt.Errorf("resize the filesystem at %s: %w", f.Name(), errno)
	}
	return nil
}
