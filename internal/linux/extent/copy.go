package extent

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
)

// This file copies a file's data where blocks cannot be shared. It works on any filesystem.

// eachDataRange calls f for each range of a file that may hold anything but zeros.
func eachDataRange(file *os.File, f func(Range) error) error {
	// Turn off readahead, because SEEK_DATA counts reserved space as data once it is in the page cache.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := f(Range{start, end - start}); err != nil {
			return err
		}
	}
}

// DataBytes returns the most that CopyData would write.
func DataBytes(file *os.File) (bytes int64, err error) {
	// Whoever has read the whole file has put its reserved space into the page cache.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	err = eachDataRange(file, func(r Range) error {
		bytes += r.Length
		return nil
	})
	return bytes, err
}

// CopyData copies a file into one that reads as zeros, and leaves out runs of zeros. It does not flush the copy.
func CopyData(ctx context.Context, from, to *os.File) error {
	buffer := make([]byte, 4<<20)
	return eachDataRange(from, func(r Range) error {
		for at := r.Offset; at < r.End(); at += int64(len(buffer)) {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			data := buffer[:min(int64(len(buffer)), r.End()-at)]
			if _, err := from.ReadAt(data, at); err != nil {
				return err
			}
			if err := writeUnlessZero(to, data, at); err != nil {
				return err
			}
			// A large copy must not push the workload's own data out of the page cache.
			_ = unix.Fadvise(int(from.Fd()), at, int64(len(data)), unix.FADV_DONTNEED)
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
