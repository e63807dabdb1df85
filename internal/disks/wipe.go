package disks

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tool"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Wipe is one request to empty a directory, a device or an image.
type Wipe struct {
	Path   string
	PV     string
	Method volume.WipeMethod
	// Requester is the UID of the PV or the assignment that asks for the wipe, if one does. A wipe for another
	// requester begins at the start, since the disk may have been written to while nothing asked for a wipe.
	Requester string
	// Reason says why the disk is wiped, for the log.
	Reason string
}

// Wipe empties a disk, or resumes a wipe of it that was interrupted. It is the work of an operation of the kind
// operation.Wipe. For a disk that Berth did not make, the caller has asked CheckWipeable first.
func (k Keeper) Wipe(ctx context.Context, op *operation.Operation, w Wipe) error {
	if err := k.Config.CheckWipe(w.Method); err != nil {
		return err
	}
	disk, info, err := openUnused(w.Path)
	if err != nil {
		return volume.Untouched(err)
	}
	defer disk.Close()
	if info.IsDir() {
		w.Method = cmp.Or(w.Method, volume.WipeRemove)
	} else if !w.Method.Overwrites() {
		w.Method = volume.WipeZero // A device has no files to remove.
	}
	key := keyOf(w.Path)
	if err := k.recordWipe(op, key, w); err != nil {
		return volume.Untouched(err)
	}
	slog.Info("wiping a volume", "pv", w.PV, "path", w.Path, "method", w.Method,
		"bytesAlreadyWiped", op.LastCheckpoint(), "reason", w.Reason)
	switch {
	case !w.Method.BuiltIn():
		err = k.runCommand(ctx, w, disk, info.IsDir())
	case info.IsDir():
		err = wipeDirectory(ctx, disk, w.Method)
	default:
		err = wipeDevice(ctx, disk, w.Method, op)
	}
	if err != nil {
		return fmt.Errorf("the wipe of %s (%s) has not ended, so data may be left: %w", w.Path, w.Method, err)
	}
	return k.Store.DeleteDisk(key)
}

// recordWipe marks the disk as being wiped, which keeps it from being handed out. The operation's checkpoint is
// kept only if it was made by the same wipe of this very disk.
func (k Keeper) recordWipe(op *operation.Operation, key string, w Wipe) error {
	earlier, err := k.unfinishedWipe(key)
	if err != nil {
		return err
	}
	record := store.Disk{Key: key, PV: w.PV, Wiping: string(w.Method), Operation: op.UID(), Requester: w.Requester}
	if sameWipe := earlier != nil && *earlier == record; sameWipe {
		return op.Begin(string(w.Method), op.LastCheckpoint(), op.Total())
	}
	if err := op.Begin(string(w.Method), 0, 0); err != nil {
		return err
	}
	return k.Store.PutDisk(&record)
}

// openUnused opens a directory, a device or an image, once it has proved that nothing uses it.
func openUnused(path string) (disk *os.File, info os.FileInfo, err error) {
	if info, err = os.Stat(path); err != nil {
		return nil, nil, err
	}
	if err := mount.ProveUnused(path); err != nil {
		return nil, nil, err
	}
	if info.Mode().IsRegular() { // An image may be on a loop device although no process has it open.
		if err := loop.Release(path, ""); err != nil {
			return nil, nil, err
		}
	}
	if info.IsDir() {
		disk, err = os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	} else {
		disk, err = block.Claim(path, os.O_RDWR)
	}
	if err != nil {
		return nil, nil, err
	}
	if opened, err := disk.Stat(); err != nil || !os.SameFile(info, opened) {
		_ = disk.Close()
		return nil, nil, fmt.Errorf("%s changed while it was being opened", path)
	}
	return disk, info, nil
}

// wipeDirectory removes everything in a directory. The methods zero and shred overwrite each file first.
func wipeDirectory(ctx context.Context, dir *os.File, method volume.WipeMethod) error {
	if method != volume.WipeZero && method != volume.WipeShred {
		return tree.Empty(ctx, dir, nil)
	}
	return tree.Empty(ctx, dir, func(file *os.File) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if err := overwrite(ctx, file, 0, info.Size(), method == volume.WipeShred); err != nil {
			return err
		}
		return file.Sync()
	})
}

// runCommand has the operator's command wipe the disk, and checks the result.
func (k Keeper) runCommand(ctx context.Context, w Wipe, disk *os.File, isDir bool) error {
	_ = disk.Close() // The command may open the device exclusively.
	command := k.Config.WipeCommands[w.Method]
	if _, err := tool.Run(ctx, command[0], append(slices.Clone(command[1:]), w.Path)...); err != nil {
		return err
	}
	if isDir {
		name, err := firstFile(w.Path)
		if err == nil && name != "" {
			err = fmt.Errorf("the command succeeded, but left %q", name)
		}
		return err
	}
	device, err := block.Claim(w.Path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer device.Close()
	return clearEdges(ctx, device)
}

// clearEdges zeroes the start and the end of a device, so that discovery finds it blank. Every wipe of a device ends
// with this.
func clearEdges(ctx context.Context, device *os.File) error {
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	n := min(size, block.EdgeSize)
	for _, from := range []int64{0, size - n} {
		if err := overwrite(ctx, device, from, from+n, false); err != nil {
			return err
		}
	}
	if err := device.Sync(); err != nil {
		return err
	}
	// The kernel may still know partitions that the last user made.
	_ = unix.IoctlSetInt(int(device.Fd()), unix.BLKRRPART, 0)
	return nil
}
