package filesystem

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
)

// A State is what the kernel has done to a mounted filesystem because of errors.
type State int

// The states, from the best to the worst.
const (
	Working        State = iota
	HasErrors            // It works, but has recorded damage.
	ForcedReadOnly       // It refuses writes.
	ShutDown             // It refuses all access.
)

// StateOf examines the filesystem that is mounted at dir, whose statfs is st. Writable says
// whether that mount was meant to be. It writes nothing, so a frozen filesystem does not block it.
func StateOf(dir string, st *unix.Statfs_t, writable bool) State {
	if !slices.Contains([]int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, st.Type) {
		return Working
	}
	var file unix.Stat_t
	_, errAttribute := unix.Getxattr(dir, "user.berth", nil)
	if errors.Is(unix.Stat(dir, &file), unix.EIO) || errors.Is(errAttribute, unix.EIO) {
		return ShutDown
	}
	if writable && st.Flags&unix.ST_RDONLY != 0 && onlySuperblockReadOnly(dir) {
		return ForcedReadOnly
	}
	if st.Type == unix.EXT4_SUPER_MAGIC {
		return ext4State(file.Dev)
	}
	return Working
}

// onlySuperblockReadOnly reports whether the filesystem is read-only although its mount is not, which means that the
// kernel forced it. A filesystem that was mounted read-only has the flag on both.
func onlySuperblockReadOnly(dir string) (forced bool) {
	table, _ := mount.ReadTable() // If the table cannot be read, no fault is reported.
	for _, m := range table {
		if m.Mountpoint == dir { // The last match is the topmost mount.
			forced = strings.HasPrefix(m.Options, "rw") && strings.HasPrefix(m.VFSOptions, "ro")
		}
	}
	return forced
}

// ext4State reads the state that ext4 publishes in /proc and /sys. Newer kernels no longer mark an aborted ext4 as
// read-only, and show its state among its options instead.
func ext4State(device uint64) State {
	link, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device)))
	if err != nil {
		return Working
	}
	text, _ := os.ReadFile("/proc/fs/ext4/" + filepath.Base(link) + "/options")
	count, _ := os.ReadFile("/sys/fs/ext4/" + filepath.Base(link) + "/errors_count")
	switch options := strings.Fields(string(text)); {
	case slices.Contains(options, "shutdown"):
		return ShutDown
	case slices.Contains(options, "emergency_ro"), slices.Contains(options, "abort"):
		return ForcedReadOnly
	case strings.Trim(string(count), "0\n") != "":
		return HasErrors
	}
	return Working
}
