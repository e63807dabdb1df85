// Package block inspects block devices. It finds out how large a device is, whether it is in use, what format it holds
// and which physical drive it is.
package block

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tool"
)

// EdgeSize is the number of bytes at each end of a device in which formats keep their signatures.
const EdgeSize = 1 << 20

// Number returns the device number of the block device at path.
func Number(path string) (uint64, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return 0, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s is not a block device", path)
	}
	return st.Rdev, nil
}

// Is reports whether path is, or links to, a block device.
func Is(path string) bool {
	_, err := Number(path)
	return err == nil
}

// Size measures a device in bytes.
func Size(path string) (int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Seek(0, io.SeekEnd)
}

// Claim opens a device exclusively, with O_EXCL. That fails while the device is mounted in any namespace or is part of
// another device, and it prevents both until the file is closed. Claim retries for about a second, because the kernel
// releases a device shortly after its last unmount.
func Claim(path string, flag int) (*os.File, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		f, err := os.OpenFile(path, flag|unix.O_EXCL, 0)
		if !errors.Is(err, unix.EBUSY) {
			return f, err
		}
		if pause > 600*time.Millisecond {
			return nil, fmt.Errorf("%s is in use (%w): %s", path, unix.EBUSY, mount.Holders(path))
		}
		time.Sleep(pause)
	}
}

// ProveFree fails unless the device can be claimed.
func ProveFree(path string) error {
	f, err := Claim(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	return f.Close()
}

// Busy reports, without waiting, whether something has claimed the device.
func Busy(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_EXCL, 0)
	if err == nil {
		_ = f.Close()
	}
	return errors.Is(err, unix.EBUSY)
}

// A Signature is what a probe recognised on a device. Finding none does not
// prove the device empty.
type Signature struct {
	Type       string // Examples are ext4, LVM2_member and gpt.
	Filesystem bool
	UUID       string
	Label      string
}

// These are exit codes of blkid.
const blkidFoundNothing, blkidAmbiguous = 2, 8

// Probe looks for a filesystem, a partition table or any other known format.
func Probe(ctx context.Context, path string) (Signature, error) {
	out, err := tool.Run(ctx, "blkid", "-p", "-o", "export", "--", path)
	switch code := tool.ExitCode(err); {
	case code == blkidFoundNothing && out == "":
		return Signature{}, nil
	case code == blkidAmbiguous:
		return Signature{Type: "more than one format"}, nil
	case err != nil:
		return Signature{}, err
	}
	tags := map[string]string{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		tags[key] = value
	}
	if tags["TYPE"] == "" && tags["PTTYPE"] != "" {
		return Signature{Type: tags["PTTYPE"] + " partitions"}, nil
	}
	return Signature{tags["TYPE"], tags["USAGE"] == "filesystem", tags["UUID"], tags["LABEL"]}, nil
}

// Edges reads the first and the last EdgeSize bytes of a device.
func Edges(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, fmt.Errorf("%s has no medium: its size is 0", path)
	}
	n := min(size, EdgeSize)
	edges := make([]byte, 2*n)
	if _, err := f.ReadAt(edges[:n], 0); err != nil {
		return nil, err
	}
	_, err = f.ReadAt(edges[n:], size-n)
	return edges, err
}

// Zero reports whether data is all zeros.
func Zero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
