package disks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	// chunkSize is how much is wiped between two reports of progress, and between two checks for cancellation.
	chunkSize = 32 * volume.MiB
	// checkpointSize is how much is wiped between two durable records of progress.
	checkpointSize = 8 * chunkSize
	// quickSize is how much of a device's start a quick wipe zeroes. ZFS and some RAID formats keep labels this far in.
	quickSize = 4 * volume.MiB
)

// wipeDevice wipes a device or an image from the last checkpoint on. Progress is counted across all passes.
func wipeDevice(ctx context.Context, device *os.File, method volume.WipeMethod, op *operation.Operation) error {
	defer failpoint.Around()()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var passes []func(from, to int64) error
	zero := func(from, to int64) error {
		if rangeIoctl(device, unix.BLKZEROOUT, from, to) == nil {
			return nil
		}
		return overwrite(ctx, device, from, to, false)
	}
	switch method { //nolint:exhaustive // the caller has resolved the rest
	case volume.WipeZero:
		passes = append(passes, zero)
	case volume.WipeShred:
		passes = append(passes, func(from, to int64) error { return overwrite(ctx, device, from, to, true) }, zero)
	case volume.WipeDiscard:
		passes = append(passes, func(from, to int64) error {
			err := rangeIoctl(device, unix.BLKDISCARD, from, to)
			if errors.Is(err, unix.EOPNOTSUPP) {
				return fmt.Errorf("the device cannot discard; set the PV's annotation %s to zero", objects.WipeKey)
			} else if errors.Is(err, unix.ENOTTY) {
				return nil // It is an image, which is about to be deleted.
			}
			return err
		})
	case volume.WipeQuick:
		if err := overwrite(ctx, device, 0, min(size, quickSize), false); err != nil {
			return err
		}
	}
	for done, total := op.LastCheckpoint(), int64(len(passes))*size; done < total; {
		at := done % size
		n := min(chunkSize, size-at)
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if data, _, err := nextData(device, at, size); err != nil {
			return err
		} else if data-at >= checkpointSize { // Skip the hole, since a thin image may be nearly all one.
			n = min(data/checkpointSize*checkpointSize, size) - at
		} else if err := passes[done/size](at, at+n); err != nil {
			return err
		}
		done += n
		// The end of a pass is a checkpoint too, so that the page cache does not merge two passes into one.
		if atCheckpoint := done%size%checkpointSize == 0; !atCheckpoint {
			op.Advance(done, total)
			continue
		}
		if err := device.Sync(); err != nil {
			return err
		}
		if err := op.Checkpoint(done, total); err != nil {
			return err
		}
	}
	return clearEdges(ctx, device)
}

// overwrite writes zeros or random bytes over a range. It skips a file's holes, because they hold nothing, and filling
// them could fill the file's disk.
func overwrite(ctx context.Context, f *os.File, from, to int64, random bool) error {
	defer failpoint.Around()()
	buf := make([]byte, min(to-from, volume.MiB))
	for from < to {
		start, end, err := nextData(f, from, to)
		if err != nil {
			return err
		}
		for from = start; from < end; {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			piece := buf[:min(int64(len(buf)), end-from)]
			if random {
				_, _ = rand.Read(piece) // It never fails.
			}
			if _, err := f.WriteAt(piece, from); err != nil {
				return err
			}
			from += int64(len(piece))
		}
	}
	return nil
}

// nextData returns the first extent of data within a range. If there is none, both results are the range's end. A
// device has no holes.
func nextData(f *os.File, from, to int64) (start, end int64, err error) {
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return from, to, err
	}
	if start, err = f.Seek(from, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
		return to, to, nil
	} else if err != nil {
		return 0, 0, err
	}
	end, err = f.Seek(start, unix.SEEK_HOLE)
	return min(start, to), min(end, to), err
}

// rangeIoctl makes an ioctl that takes a range of bytes, such as BLKDISCARD.
func rangeIoctl(device *os.File, request uintptr, from, to int64) error {
	span := [2]uint64{uint64(from), uint64(to - from)}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), request, uintptr(unsafe.Pointer(&span))); errno != 0 {
		return errno
	}
	return nil
}
