package quota

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/tree"
)

// This file has what only a btrfs subvolume can do.

const (
	btrfsSnapshot = 0x50009417 // BTRFS_IOC_SNAP_CREATE_V2
	btrfsDestroy  = 0x5000940f // BTRFS_IOC_SNAP_DESTROY
	btrfsChildren = 0xd000943d // BTRFS_IOC_GET_SUBVOL_ROOTREF
	btrfsSetFlags = 0x4008941a // BTRFS_IOC_SUBVOL_SETFLAGS

	flagReadOnly = 1 << 1
)

// IsSubvolume reports whether path is the top of a btrfs subvolume.
func IsSubvolume(path string) bool {
	d, err := open(path)
	if err != nil {
		return false
	}
	defer d.Close()
	_, err = d.group()
	return d.btrfs && err == nil
}

// HoldsSubvolumes reports whether there are other subvolumes inside a subvolume. A snapshot would leave those out.
func HoldsSubvolumes(path string) (bool, error) {
	d, err := open(path)
	if err != nil {
		return false, err
	}
	defer d.Close()
	const count = 4088
	reply := make([]byte, 4096)
	if err := d.ioctl(btrfsChildren, reply); err != nil && !errors.Is(err, unix.EOVERFLOW) {
		return false, fmt.Errorf("list the subvolumes in %s: %w", path, err)
	}
	return reply[count] > 0, nil
}

// Snapshot makes a subvolume at to that has the files of the subvolume from, as they are at one instant. It fails with
// EXDEV if the two are not on one filesystem.
func Snapshot(from, to string, readOnly bool) error {
	defer failpoint.Around()()
	source, err := open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	parent, err := open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer parent.Close()
	if !parent.btrfs {
		return unix.EXDEV
	}
	const flags, name = 16, 56
	request := make([]byte, 4096)
	native.PutUint64(request, uint64(source.Fd()))
	if readOnly {
		native.PutUint64(request[flags:], flagReadOnly)
	}
	copy(request[name:len(request)-1], filepath.Base(to))
	if err := parent.ioctl(btrfsSnapshot, request); err != nil {
		return fmt.Errorf("take a btrfs snapshot of %s: %w", from, err)
	}
	return nil
}

// SetReadOnly makes a subvolume read-only, as a snapshot is.
func SetReadOnly(path string) error {
	d, err := open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.ioctl(btrfsSetFlags, native.AppendUint64(nil, flagReadOnly)); err != nil {
		return fmt.Errorf("make %s read-only: %w", path, err)
	}
	return nil
}

// Remove deletes a directory, and succeeds if there is none. A subvolume is dropped whole, also if it is read-only.
func Remove(ctx context.Context, path string) error {
	if IsSubvolume(path) && destroy(path) == nil {
		return nil
	}
	return tree.Remove(ctx, path) // This also handles a subvolume that holds others, or says what is in the way.
}

func destroy(path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	request := make([]byte, 4096)
	copy(request[8:len(request)-1], filepath.Base(path))
	return directory{File: parent}.ioctl(btrfsDestroy, request)
}
