package extent

import (
	"context"
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
)

// This file copies a file's data where blocks cannot be shared. It works on any filesystem.

// DataWithin returns the ranges of a part of a file that may hold anything but zeros.
func DataWithin(file *os.File, part Range) (data Set, err error) {
	err = eachDataRange(file, part, func(r Range) error {
		data = append(data, r)
		return nil
	})
	return data, err
}

// everything is all of any file.
var everything = Range{0, math.MaxInt64}

// eachDataRange calls f for each of the ranges that DataWithin returns.
func eachDataRange(file *os.File, part Range, f func(Range) error) error {
	// Turn off readahead, because SEEK_DATA counts reserved space as data once it is in the page cache.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)
	for end := part.Offset; end < part.End(); {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= part.End() {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); errors.Is(err, unix.ENXIO) {
			return nil // The file has just been cut short.
		} else if err != nil {
			return err
		}
		if err := f(Range{start, min(end, part.End()) - start}); err != nil {
			return err
		}
	}
	return nil
}

// DataBytes returns the most that CopyData would write.
func DataBytes(file *os.File) (bytes int64, err error) {
	// Whoever has read the whole file has put its reserved space into the page cache.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	err = eachDataRange(file, everything, func(r Range) error {
		bytes += r.Length
		return nil
	})
	return bytes, err
}

// CopyData copies a file into one that reads as zeros, and leaves out runs of zeros. It does not flush the copy.
func CopyData(ctx context.Context, from, to *os.File) error {
	var behind WriteBehind
	return copyData(ctx, from, to, func(length int64) { behind.After(to, length) })
}

// CopyDataToCache is CopyData for a source whose writers are waiting. It leaves the copy in the page cache, so that
// writing it does not slow the reads.
func CopyDataToCache(ctx context.Context, from, to *os.File) error {
	return copyData(ctx, from, to, func(int64) {})
}

func copyData(ctx context.Context, from, to *os.File, copied func(length int64)) error {
	buffer := make([]byte, 1<<20)
	return eachDataRange(from, everything, func(r Range) error {
		ahead := NewReadahead(Set{r}, from)
		for at := r.Offset; at < r.End(); at += int64(len(buffer)) {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			data := buffer[:min(int64(len(buffer)), r.End()-at)]
			ahead.Before(int64(len(data)))
			if _, err := from.ReadAt(data, at); err != nil {
				return err
			}
			if err := writeUnlessZero(to, data, at); err != nil {
				return err
			}
			// A large copy must not push the workload's own data out of the page cache.
			_ = unix.Fadvise(int(from.Fd()), at, int64(len(data)), unix.FADV_DONTNEED)
			copied(int64(len(data)))
		}
		return nil
	})
}

func writeUnlessZero(to *os.File, data []byte, offset int64) error {
	const step = 128 << 10
	for at := 0; at < len(data); at += step {
		if part := data[at:min(at+step, len(data))]; !block.Zero(part) {
			if _, err := to.WriteAt(part, offset+int64(at)); err != nil {
				return err
			}
		}
	}
	return nil
}

// A SparseWriter writes to a file that reads as zeros, from its start, and leaves out runs of zeros.
type SparseWriter struct {
	File *os.File
	// Written is how many bytes it has been given.
	Written int64
}

func (w *SparseWriter) Write(data []byte) (int, error) {
	if err := writeUnlessZero(w.File, data, w.Written); err != nil {
		return 0, err
	}
	w.Written += int64(len(data))
	return len(data), nil
}
