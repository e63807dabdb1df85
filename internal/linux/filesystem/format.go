// Package filesystem creates, inspects and grows ext4, XFS and btrfs filesystems. It does not check whether a device is
// safe to format; the caller must decide that.
package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/tool"
)

// A Type is a filesystem's name, as the kernel spells it.
type Type string

// The types that Berth can make and grow.
const (
	Ext2  Type = "ext2"
	Ext3  Type = "ext3"
	Ext4  Type = "ext4"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
)

// TypeOf names a mounted filesystem, or returns "" for an uncommon one.
func TypeOf(st *unix.Statfs_t) Type {
	return map[int64]Type{
		unix.EXT4_SUPER_MAGIC: Ext4, unix.XFS_SUPER_MAGIC: XFS, unix.BTRFS_SUPER_MAGIC: Btrfs,
		unix.NFS_SUPER_MAGIC: "nfs", unix.TMPFS_MAGIC: "tmpfs", unix.FUSE_SUPER_MAGIC: "fuse",
	}[st.Type]
}

// Ext reports whether the type is of the ext family.
func (t Type) Ext() bool { return t == Ext2 || t == Ext3 || t == Ext4 }

// MinSize returns the smallest device on which Format, with no more arguments, succeeds.
func (t Type) MinSize() int64 { return map[Type]int64{XFS: 300 << 20, Btrfs: 112 << 20}[t] }

// Format makes a filesystem on a device or in a file, over whatever is there.
// It discards nothing, and uses no feature that the running kernel cannot mount.
func Format(ctx context.Context, t Type, path string, extra ...string) error {
	return formatFor(ctx, runningKernel(), t, path, extra)
}

func formatFor(ctx context.Context, k kernel, t Type, path string, extra []string) error {
	var args []string
	switch {
	case t.Ext():
		args = []string{"-q", "-F", "-m", "0", "-E", "nodiscard"}
	case t == XFS, t == Btrfs:
		args = []string{"-q", "-f", "-K"}
	default:
		return fmt.Errorf("cannot make a %q filesystem; use ext4, xfs or btrfs, or format the device yourself", t)
	}
	pinned, err := featureArgs(ctx, k, t, path)
	if err != nil {
		return err
	}
	_, err = tool.Run(ctx, "mkfs."+string(t), slices.Concat(args, extra, pinned, []string{path})...)
	return err
}

// MakeRootWritable makes the root of a new filesystem empty and writable by all, durably.
// It leaves alone a filesystem that holds anything.
func MakeRootWritable(root string) error {
	defer failpoint.Around()()
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil || slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return err
	}
	// Remove lost+found, because databases refuse a directory that is not empty. Fsck recreates it when it needs to.
	err = unix.Unlinkat(int(dir.Fd()), "lost+found", unix.AT_REMOVEDIR)
	if errors.Is(err, unix.ENOTEMPTY) {
		return nil
	} else if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove lost+found: %w", err)
	}
	if err := dir.Chmod(0o777); err != nil {
		return err
	}
	return dir.Sync()
}

// RepairHint tells an operator how to look into a filesystem that does not mount.
func RepairHint(t Type, path string) string {
	command := "fsck"
	switch {
	case t.Ext():
		command = "e2fsck -f"
	case t == XFS:
		command = "xfs_repair"
	case t == Btrfs:
		command = "btrfs check"
	}
	return fmt.Sprintf("if it is damaged, copy it and then repair it with `%s %s`", command, path)
}

// Damaged reports whether a mount failed in a way that damage would explain.
func Damaged(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) ||
		errors.Is(err, unix.EIO)
}
