package filesystem

import (
	"os"

	"golang.org/x/sys/unix"
)

// On a full filesystem, a file can be overwritten only if that needs no new blocks. This file detects the two cases in
// which it does need them: copy-on-write, and blocks that are shared with another file.

const noCopyOnWrite = 0x00800000 // This is FS_NOCOW_FL, which `chattr +C` sets.

func typeOf(f *os.File) int64 {
	var st unix.Statfs_t
	_ = unix.Fstatfs(int(f.Fd()), &st) // After a failure the type is 0, which matches no filesystem.
	return st.Type
}

// OverwriteInPlace turns off copy-on-write for an empty file on btrfs. It does nothing on other filesystems.
func OverwriteInPlace(f *os.File) {
	if typeOf(f) == unix.BTRFS_SUPER_MAGIC {
		// CopiesOnWrite reveals a failure.
		_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, noCopyOnWrite)
	}
}

// CopiesOnWrite reports whether each write to a file goes to new blocks.
func CopiesOnWrite(f *os.File) bool {
	if typeOf(f) != unix.BTRFS_SUPER_MAGIC {
		return false
	}
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	return err == nil && flags&noCopyOnWrite == 0
}

// SharesBlocks reports whether a file shares blocks with a reflink copy or a snapshot. To
// stay quick it looks at the first extents only.
func SharesBlocks(f *os.File) bool {
	if t := typeOf(f); t != unix.BTRFS_SUPER_MAGIC && t != unix.XFS_SUPER_MAGIC {
		return false
	}
	const (
		fiemap, headerSize, extentSize, extents = 0xc020660b, 32, 56, 256
		flagsOffset, shared                     = 40, 0x2000
	)
	request := make([]byte, headerSize+extents*extentSize)
	native.PutUint64(request[8:], ^uint64(0)) // Map the whole length of the file.
	native.PutUint32(request[24:], extents)
	if ioctl(f, fiemap, request) != nil {
		return false
	}
	for i := range native.Uint32(request[20:]) {
		if native.Uint32(request[headerSize+i*extentSize+flagsOffset:])&shared != 0 {
			return true
		}
	}
	return false
}
