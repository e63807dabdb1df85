package filesystem

import (
	"errors"
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
)

// Halt shuts down each filesystem that is mounted at one of the points from the device or a partition of it. After that
// the filesystem writes nothing, not even when it is unmounted. Other mounts at those points, and filesystems that do
// not support shutdown, are left alone.
func Halt(device string, points []string) error {
	const (
		shutdown   = 0x8004587d // FS_IOC_SHUTDOWN serves ext4, XFS and, since Linux 6.19, btrfs.
		noLogFlush = 2
	)
	number, err := block.Number(device)
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	top := map[string]*mountinfo.Info{}
	for _, m := range mounts {
		if slices.Contains(points, m.Mountpoint) {
			top[m.Mountpoint] = m
		}
	}
	for point, m := range top {
		if source, err := block.Number(m.Source); err != nil || !block.Overlap(source, number) {
			continue
		}
		fd, err := unix.Open(point, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.IoctlSetPointerInt(fd, shutdown, noLogFlush)
			_ = unix.Close(fd)
		}
		alreadyHalted, unsupported := errors.Is(err, unix.EIO), errors.Is(err, unix.ENOTTY)
		if err != nil && !alreadyHalted && !unsupported {
			return fmt.Errorf("halt the filesystem at %s: %w", point, err)
		}
	}
	return nil
}
