package filesystem

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
)

// Holding returns the mount point of the filesystem that holds a directory, and an id that identifies that filesystem,
// or its drive, across reboots. The id is empty if neither has one. Dir must contain no symbolic link.
func Holding(dir string) (mountPoint, id string, err error) {
	for mountPoint = dir; mountPoint != "/"; mountPoint = filepath.Dir(mountPoint) {
		if mounted, err := mount.Is(mountPoint); err != nil {
			return "", "", err
		} else if mounted {
			break
		}
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return "", "", err
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC: // Both ext4 and btrfs derive the fsid from their UUID.
		return mountPoint, fmt.Sprintf("ext:%08x%08x", uint32(fs.Fsid.Val[0]), uint32(fs.Fsid.Val[1])), nil
	case unix.BTRFS_SUPER_MAGIC: // The second half of the fsid depends on the subvolume, so a rollback changes it.
		return mountPoint, fmt.Sprintf("btrfs:%08x", uint32(fs.Fsid.Val[0])), nil
	}
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return "", "", err
	}
	return mountPoint, string(block.Identify(st.Dev)), nil
}

// MountedID names the filesystem that holds a path, for as long as that is mounted.
func MountedID(path string) (string, error) {
	var space unix.Statfs_t
	if unix.Statfs(path, &space) == nil && space.Type == unix.BTRFS_SUPER_MAGIC {
		// Each subvolume has a device number of its own, and changes the other half of this id.
		return fmt.Sprintf("btrfs-%x", uint32(space.Fsid.Val[0])), nil
	}
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return fmt.Sprintf("%x", st.Dev), err
}
