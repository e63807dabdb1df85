package loop

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// refuseDiscards configures a device to have no discards on Linux 5.15 and older.
//
// Before 5.19, discard_max_bytes only controls how requests are split, and at 0 they pass through unsplit. But up to
// 5.15 a device with an encryption key offers no discards, even if no cipher is chosen and so nothing is encrypted.
// Later kernels ignore the key.
func refuseDiscards(config *unix.LoopConfig) { config.Info.Encrypt_key_size = 1 }

// DiscardsPunchHoles reports whether a discard, as from fstrim, takes space from a
// file in spite of Options.KeepAllocated. It tries one on a file in memory, since
// distributions change their kernels too much to go by the version.
func DiscardsPunchHoles() (bool, error) { return punchesHoles(Options{KeepAllocated: true}) }

func punchesHoles(opts Options) (bool, error) {
	const size = 1 << 20
	fd, err := unix.MemfdCreate("berth-discard", unix.MFD_CLOEXEC)
	if err != nil {
		return false, os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(fd)
	if err := unix.Fallocate(fd, 0, 0, size); err != nil {
		return false, os.NewSyscallError("fallocate", err)
	}
	path := fmt.Sprintf("/proc/self/fd/%d", fd)
	opts.Autoclear = true
	d, err := Open(path, "", opts)
	if err != nil {
		return false, err
	}
	// The ioctl is expected to fail. Its result is ignored, because only the file shows whether space was freed.
	span := [2]uint64{0, size}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd()), unix.BLKDISCARD, uintptr(unsafe.Pointer(&span)))
	d.Close()
	if err := Release(path, d.Path()); err != nil {
		return false, err
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return false, os.NewSyscallError("fstat", err)
	}
	return st.Blocks*512 < size, nil
}
