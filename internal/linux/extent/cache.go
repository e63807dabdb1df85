package extent

import (
	"os"

	"golang.org/x/sys/unix"
)

// This file steers the page cache during a long copy.

// A Readahead keeps the disk busy with the ranges that are read next. The kernel's own would not follow scattered
// ranges, and would read reserved space, which then counts as data.
type Readahead struct {
	files []*os.File
	// rest has not been asked for yet, except for the first taken bytes of its first range.
	rest  Set
	taken int64
	// asked is how much has been asked for, and is still to be read.
	asked int64
}

// NewReadahead prepares for reading the same ranges of each file, in order. It skips a file that is nil.
func NewReadahead(ranges Set, files ...*os.File) *Readahead {
	return &Readahead{files: files, rest: ranges}
}

// Before must be called before each read, with that read's length.
func (r *Readahead) Before(length int64) {
	const distance, step = 8 << 20, 128 << 10 // The kernel may cut a longer request short.
	for r.asked < distance && len(r.rest) > 0 {
		next := Range{r.rest[0].Offset + r.taken, min(step, r.rest[0].Length-r.taken)}
		for _, file := range r.files {
			if file != nil {
				_ = unix.Fadvise(int(file.Fd()), next.Offset, next.Length, unix.FADV_WILLNEED)
			}
		}
		if r.taken, r.asked = r.taken+next.Length, r.asked+next.Length; r.taken == r.rest[0].Length {
			r.rest, r.taken = r.rest[1:], 0
		}
	}
	r.asked -= length
}

// A WriteBehind keeps the disk busy from the start of a copy, and drops what the disk has written from the page cache.
// It makes nothing durable. The zero value is ready for use.
type WriteBehind struct{ pending int64 }

// After must be called after each write to the file, with that write's length.
func (w *WriteBehind) After(file *os.File, length int64) {
	const every = 32 << 20
	if w.pending += length; w.pending >= every {
		w.pending = 0
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
}
