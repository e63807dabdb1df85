package extent

import (
	"context"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file makes one file share another's blocks.

// extentsAtOnce bounds the work of one system call, during which nobody can write to the source.
const extentsAtOnce = 128

// CanShare reports whether the empty file to can be given the blocks of from.
func CanShare(from, to *os.File) bool {
	var st unix.Statfs_t
	hasExtentMaps := unix.Fstatfs(int(to.Fd()), &st) == nil &&
		(st.Type == unix.XFS_SUPER_MAGIC || st.Type == unix.BTRFS_SUPER_MAGIC)
	info, err := from.Stat()
	if !hasExtentMaps || err != nil {
		return false
	}
	// From the source's end there is nothing to share, so the kernel only makes its checks.
	nothing := unix.FileCloneRange{Src_fd: int64(from.Fd()), Src_offset: uint64(info.Size())}
	return unix.IoctlFileCloneRange(int(to.Fd()), &nothing) == nil
}

// A Follower is a file that is made to share the blocks of a source, in passes. The source may be written to during
// all passes but the last, which is short because it handles only what has changed.
type Follower struct {
	source, file *os.File
	// extents are those of file, as of the end of the last CatchUp.
	extents Map
}

// Follow returns a Follower. The file has no blocks yet, and is at least as long as the source.
func Follow(source, file *os.File) *Follower { return &Follower{source: source, file: file} }

// CatchUp makes passes while the source is in use, until few changes are left or they no longer get fewer.
func (f *Follower) CatchUp(ctx context.Context) error {
	const mostPasses = 4
	for pass, before := 0, 0; pass < mostPasses; pass++ {
		changes, err := f.pass(ctx)
		if err == nil {
			f.extents, err = Read(f.file)
		}
		if err != nil || changes <= extentsAtOnce || pass > 0 && changes > before/2 {
			return err
		}
		before = changes
	}
	return nil
}

// Finish makes the last pass, after which both files have the same bytes. Nobody may write to the source meanwhile.
func (f *Follower) Finish(ctx context.Context) error {
	_, err := f.pass(ctx)
	return err
}

// FinishAtOnce is Finish for a source that is still written to. The kernel has the writers wait until it returns. XFS
// passes quickly over the blocks that are shared already.
func (f *Follower) FinishAtOnce(context.Context) error {
	if err := unix.IoctlFileClone(int(f.file.Fd()), int(f.source.Fd())); err != nil {
		return fmt.Errorf("share the blocks of %s: %w", f.source.Name(), err)
	}
	return nil
}

// pass shares the ranges in which the files differ, and returns their number.
func (f *Follower) pass(ctx context.Context) (changes int, err error) {
	info, err := f.source.Stat()
	if err != nil {
		return 0, err
	}
	extents, err := Read(f.source)
	if err != nil {
		return 0, err
	}
	ranges := Differences(extents, f.extents)
	for rest := ranges; len(rest) > 0; {
		piece, n := rest[0], 1
		for ; n < min(len(rest), extentsAtOnce) && rest[n].Offset == piece.End(); n++ {
			piece.Length += rest[n].Length
		}
		rest = rest[n:]
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		if piece.Length = min(piece.End(), info.Size()) - piece.Offset; piece.Length <= 0 {
			break // A filesystem may keep blocks beyond a file's end.
		}
		if err := unix.IoctlFileCloneRange(int(f.file.Fd()), &unix.FileCloneRange{
			Src_fd: int64(f.source.Fd()), Src_offset: uint64(piece.Offset), Src_length: uint64(piece.Length),
			Dest_offset: uint64(piece.Offset),
		}); err != nil {
			return 0, fmt.Errorf("share the blocks of %s: %w", f.source.Name(), err)
		}
	}
	return len(ranges), nil
}

// AwaitDeletions returns once the files that were deleted from the filesystem of dir have given up their blocks. XFS
// does that in the background, and until then the blocks still count as shared.
func AwaitDeletions(dir string) {
	file, err := os.Open(dir)
	if err != nil {
		return
	}
	defer file.Close()
	// XFS_IOC_FREE_EOFBLOCKS ends with that wait. No file is large enough for the trimming that it is meant for.
	const freeEOFBlocks, onlyLargerFiles = 0x8080583a, 1 << 4
	request := struct {
		version, flags uint32
		_              [4]uint32
		largerThan     uint64
		_              [12]uint64
	}{version: 1, flags: onlyLargerFiles, largerThan: math.MaxInt64}
	// Any other filesystem refuses the request, and has nothing to wait for.
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, file.Fd(), freeEOFBlocks, uintptr(unsafe.Pointer(&request)))
}
