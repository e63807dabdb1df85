// Package extent copies large files by their extents, which are the runs of blocks that a filesystem has given them.
// Where the filesystem has reflinks a copy shares those blocks, and comparing two extent maps tells where two such
// files differ without reading either.
package extent

import (
	"io/fs"
	"math"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Range is a part of a file, in bytes.
type Range struct{ Offset, Length int64 }

// End returns the offset just after the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// An Extent is a range of a file that is stored in one piece.
type Extent struct {
	Range
	// Physical is where the extent starts on the filesystem's disk.
	Physical int64
	flags    uint32
}

// These are the FIEMAP_EXTENT flags that matter here.
const (
	flagLast      = 0x1
	flagUnwritten = 0x800
	flagShared    = 0x2000
	// flagsUnplaced are UNKNOWN, DELALLOC, ENCODED, DATA_ENCRYPTED, NOT_ALIGNED, DATA_INLINE and DATA_TAIL. With any
	// of them, the physical address does not tell which bytes the extent has.
	flagsUnplaced = 0x2 | 0x4 | 0x8 | 0x80 | 0x100 | 0x200 | 0x400
)

// Written is false for space that is only reserved, and reads as zeros.
func (e Extent) Written() bool { return e.flags&flagUnwritten == 0 }

// Shared reports whether another file has the same blocks.
func (e Extent) Shared() bool { return e.flags&flagShared != 0 }

// A Map lists a file's extents in order. Holes are left out.
type Map []Extent

// fiemap is the kernel's struct of that name, with room for one batch of extents.
type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [1024]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// requests spares a walk over many small files the allocation of a large request for each.
var requests = sync.Pool{New: func() any { return new(fiemap) }}

// Read flushes a file, and returns its extents.
func Read(f *os.File) (Map, error) { return readWithin(f, Range{0, math.MaxInt64}) }

// readWithin is Read for a part of a file. The last extent may reach beyond that.
func readWithin(f *os.File, part Range) (m Map, err error) {
	const ioctlFiemap, flushFirst = 0xc020660b, 0x1
	request := requests.Get().(*fiemap)
	defer requests.Put(request)
	for at := part.Offset; ; at = m[len(m)-1].End() {
		request.start, request.length = uint64(at), uint64(part.End()-at)
		request.flags, request.count = flushFirst, uint32(len(request.extents))
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(request)))
		if errno != 0 {
			return nil, &fs.PathError{Op: "read the extents of", Path: f.Name(), Err: errno}
		}
		for _, e := range request.extents[:request.mapped] {
			// An extent may start before the batch does, if it has been merged with the last one meanwhile.
			seen := max(0, at-int64(e.logical))
			span := Range{int64(e.logical) + seen, int64(e.length) - seen}
			m = append(m, Extent{span, int64(e.physical) + seen, e.flags})
		}
		if request.mapped == 0 || m[len(m)-1].flags&flagLast != 0 || m[len(m)-1].End() >= part.End() {
			return m, nil
		}
	}
}

// Bytes returns how much of the file the picked extents cover, if each is widened to whole units.
func (m Map) Bytes(unit int64, picked func(Extent) bool) (bytes int64) {
	var covered int64
	for _, e := range m {
		if picked(e) {
			from, to := max(covered, e.Offset/unit*unit), (e.End()+unit-1)/unit*unit
			bytes, covered = bytes+to-from, to
		}
	}
	return bytes
}

// Differences returns the ranges in which two files on one filesystem may differ, each within one extent of either
// file. Elsewhere both read as zeros, or have the very same blocks. That holds only if neither file was written to
// while its map was read.
func Differences(a, b Map) (ranges []Range) {
	for at := int64(0); ; {
		a, b = a.writtenFrom(at), b.writtenFrom(at)
		if len(a)+len(b) == 0 {
			return ranges
		}
		inA, endA := a.at(at)
		inB, endB := b.at(at)
		end := min(endA, endB)
		if inA != inB || inA && !sameBlocks(a[0], b[0]) {
			ranges = append(ranges, Range{at, end - at})
		}
		at = end
	}
}

// DifferencesWithin is Differences for a part of two files that are on one filesystem. It fails with
// errors.ErrUnsupported if that has no extent maps.
func DifferencesWithin(a, b *os.File, part Range) (Set, error) {
	ofA, err := readWithin(a, part)
	if err != nil {
		return nil, err
	}
	ofB, err := readWithin(b, part)
	return SetOf(Differences(ofA, ofB)...).Within(part), err
}

// writtenFrom drops extents until the first one is written, and ends after the offset.
func (m Map) writtenFrom(offset int64) Map {
	for len(m) > 0 && (m[0].End() <= offset || !m[0].Written()) {
		m = m[1:]
	}
	return m
}

// at reports whether an offset is in the first extent, and up to where that answer holds.
func (m Map) at(offset int64) (inside bool, until int64) {
	switch {
	case len(m) == 0:
		return false, math.MaxInt64
	case offset < m[0].Offset:
		return false, m[0].Offset
	}
	return true, m[0].End()
}

// sameBlocks reports whether two extents lead to the same blocks where they overlap.
func sameBlocks(a, b Extent) bool {
	return (a.flags|b.flags)&flagsUnplaced == 0 && a.Physical-a.Offset == b.Physical-b.Offset
}
