package disks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	stride     = 32 * volume.MiB // between reports, and chances to stop
	checkpoint = 8 * stride      // between records of progress
	// ZFS and some RAID formats keep labels this far in.
	quickSize = 4 * volume.MiB
)

// A reporter is told how far a wipe is, and whether that much is on the disk.
type reporter func(done, total int64, durable bool) error

// wipeDevice wipes a device or an image, from an offset that counts across passes.
func wipeDevice(ctx context.Context, device *os.File, method volume.WipeMethod, from int64, report reporter) error {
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
				return fmt.Errorf("the device cannot discard; set the PV's annotation %s to zero", Method)
			} else if errors.Is(err, unix.ENOTTY) {
				return nil // an image, which is about to be deleted
			}
			return err
		})
	case volume.WipeQuick:
		if err := overwrite(ctx, device, 0, min(size, quickSize), false); err != nil {
			return err
		}
	}
	for done, total := from, int64(len(passes))*size; done < total; {
		at := done % size
		n := min(stride, size-at)
		if err := cmp.Or(context.Cause(ctx), passes[done/size](at, at+n)); err != nil {
			return err
		}
		done += n
		durable := done%size%checkpoint == 0 // and so between passes, which the cache must not merge
		if durable {
			if err := device.Sync(); err != nil {
				return err
			}
		}
		if err := report(done, total, durable); err != nil {
			return err
		}
	}
	return clearEdges(ctx, device)
}

func overwrite(ctx context.Context, f *os.File, from, to int64, random bool) error {
	defer failpoint.Around()()
	buf := make([]byte, min(to-from, volume.MiB))
	for ; from < to; from += int64(len(buf)) {
		buf = buf[:min(int64(len(buf)), to-from)]
		if random {
			_, _ = rand.Read(buf) // never fails
		}
		if _, err := f.WriteAt(buf, from); err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
	}
	return nil
}

func rangeIoctl(device *os.File, request uintptr, from, to int64) error {
	span := [2]uint64{uint64(from), uint64(to - from)}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), request, uintptr(unsafe.Pointer(&span))); errno != 0 {
		return errno
	}
	return nil
}
