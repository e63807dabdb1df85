package loop

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Kubelet and administrators also attach Berth's files and devices to loop devices. Berth must neither use nor release
// those, so it marks its own with this prefix in the file name that it gives the kernel.
const signature = "berth:"

// label returns the signed name of a device that holds the file at path.
func label(path string) (name [unix.LO_NAME_SIZE]byte) {
	room := len(name) - 1 - len(signature)
	copy(name[:], signature+path[max(0, len(path)-room):])
	return name
}

// madeByBerth reports whether Berth set up the device that holds the file at path. OnRecord says whether this is the
// device on which Berth last saw that file.
func madeByBerth(info *unix.LoopInfo64, path string, onRecord bool) bool {
	name := unix.ByteSliceToString(info.File_name[:])
	if strings.HasPrefix(name, signature) {
		return true
	}
	// The first release of Berth added no signature. Unlike losetup it asked for direct I/O, but the kernel may have
	// dropped that flag, so being on record counts too.
	sameName := name == path[:min(len(path), unix.LO_NAME_SIZE-1)]
	return sameName && info.Offset == 0 && (onRecord || info.Flags&unix.LO_FLAGS_DIRECT_IO != 0)
}

// Backing returns the path of a device's file, and whether that file has been deleted. It
// asks nothing of the file's filesystem. The path is "" if there is none. If the mount
// through which the file was opened has gone, only the part below that mount is left.
func Backing(device string) (path string, deleted bool) {
	text, _ := os.ReadFile("/sys/block/" + filepath.Base(device) + "/loop/backing_file")
	return strings.CutSuffix(strings.TrimSuffix(string(text), "\n"), " (deleted)")
}

// backedBy reports whether the kernel names path as the device's file.
func backedBy(device, path string) bool {
	backing, _ := Backing(device)
	return backing != "" && strings.HasSuffix(path, backing)
}

// HoldsLost reports whether a device holds a file that was at path, and has been deleted or cannot be reached.
func HoldsLost(device, path string) bool {
	_, deleted := Backing(device)
	_, err := os.Stat(path)
	return backedBy(device, path) && (deleted || err != nil)
}

// HoldsAnother reports whether a device is known to hold another file than the one at path.
func HoldsAnother(device, path string) bool {
	d, err := open(filepath.Base(device), os.O_RDONLY)
	if err != nil {
		return false
	}
	defer d.Close()
	info, err := unix.IoctlLoopGetStatus64(d.fd())
	var file unix.Stat_t
	return err == nil && unix.Stat(path, &file) == nil && (info.Device != file.Dev || info.Inode != file.Ino)
}
