package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// Share makes the tree at root belong to a group and writable by it, as Kubernetes does for fsGroup. With
// onRootMismatch, it does nothing if root itself already has the right group and mode.
func Share(ctx context.Context, root string, gid uint32, onRootMismatch bool) error {
	defer failpoint.Around()()
	alreadyShared := func(st *unix.Stat_t) bool { return st.Gid == gid && st.Mode == sharedMode(st.Mode) }
	var st unix.Stat_t
	if onRootMismatch && unix.Stat(root, &st) == nil && alreadyShared(&st) {
		return nil
	}
	return walk(ctx, root, func(fd int, st *unix.Stat_t) error {
		if alreadyShared(st) {
			return nil
		}
		if err := unix.Fchownat(fd, "", -1, int(gid), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
		if st.Mode&unix.S_IFMT == unix.S_IFLNK {
			return nil
		}
		// Chown clears the setuid and setgid bits, so a file that had them needs its mode set again.
		if st.Mode == sharedMode(st.Mode) && st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 {
			return nil
		}
		mode := sharedMode(st.Mode) &^ unix.S_IFMT
		if err := unix.Fchmodat(fd, "", mode, unix.AT_EMPTY_PATH); err == nil {
			return nil
		}
		return unix.Chmod(procPath(fd), mode) // Before Linux 6.6, fchmodat does not take AT_EMPTY_PATH.
	})
}

func sharedMode(mode uint32) uint32 {
	if mode&unix.S_IFMT == unix.S_IFDIR {
		return mode | 0o770 | unix.S_ISGID
	}
	return mode | 0o660
}

// Label sets the SELinux label of the tree at root, unless root has it already.
func Label(ctx context.Context, root, label string) error {
	const attribute = "security.selinux"
	value, have := []byte(label+"\x00"), make([]byte, 1024)
	if n, err := unix.Getxattr(root, attribute, have); err == nil && string(have[:n]) == string(value) {
		return nil
	}
	return walk(ctx, root, func(fd int, _ *unix.Stat_t) error {
		return unix.Setxattr(procPath(fd), attribute, value, 0)
	})
}

// EachFile opens each regular file and directory of the tree at root, and root last.
// It calls f for several at once.
func EachFile(ctx context.Context, root string, f func(file *os.File, isDir bool) error) error {
	return walk(ctx, root, func(fd int, st *unix.Stat_t) error {
		kind := st.Mode & unix.S_IFMT
		if kind != unix.S_IFREG && kind != unix.S_IFDIR {
			return nil
		}
		file, err := os.Open(procPath(fd))
		if err != nil {
			return err
		}
		defer file.Close()
		return f(file, kind == unix.S_IFDIR)
	})
}

// A change is applied to one file, which is open with O_PATH.
type change func(fd int, st *unix.Stat_t) error

// walk applies a change to every file below root, in parallel, and to root last. So if root has been changed, the whole
// walk has finished.
func walk(ctx context.Context, root string, apply change) error {
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	w := walker{group, apply}
	errWalk := w.contents(ctx, dir)
	errWorkers := group.Wait() // The workers must finish even if the walk failed.
	if err := cmp.Or(errWalk, errWorkers); err != nil {
		return err
	}
	return w.entry(context.WithoutCancel(ctx), dir, ".", false)
}

type walker struct {
	group *errgroup.Group
	apply change
}

func (w walker) contents(ctx context.Context, dir *os.File) error {
	return eachBatch(dir, func(names []string) error {
		own, err := OpenBelow(dir, ".", unix.O_PATH) // The batch needs its own handle, since it may outlive dir.
		if err != nil {
			return err
		}
		batch := func() error {
			defer own.Close()
			for _, name := range names {
				if err := w.entry(ctx, own, name, true); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		}
		if w.group.TryGo(batch) {
			return nil
		}
		return batch()
	})
}

func (w walker) entry(ctx context.Context, dir *os.File, name string, descend bool) error {
	// Most entries are files, for which an os.File would cost as much as the change.
	fd, err := openFD(dir, name, unix.O_PATH)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EXDEV) {
		return nil // The entry was deleted meanwhile, or is a mount point.
	} else if err != nil {
		return err
	}
	var st unix.Stat_t
	if err = unix.Fstat(fd, &st); err == nil {
		err = w.apply(fd, &st)
	}
	if err != nil || !descend || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		_ = unix.Close(fd)
		if err != nil {
			return fmt.Errorf("change %s: %w", filepath.Join(dir.Name(), name), err)
		}
		return nil
	}
	f := os.NewFile(uintptr(fd), filepath.Join(dir.Name(), name))
	defer f.Close()
	sub, err := OpenBelow(f, ".", unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer sub.Close()
	return w.contents(ctx, sub)
}
