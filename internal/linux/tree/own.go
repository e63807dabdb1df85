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

// Share gives a group the tree at root, as Kubernetes does for fsGroup. With
// trustRoot, it does nothing if root itself is already right.
func Share(ctx context.Context, root string, gid uint32, trustRoot bool) error {
	defer failpoint.Around()()
	right := func(st *unix.Stat_t) bool { return st.Gid == gid && st.Mode == sharedMode(st.Mode) }
	var st unix.Stat_t
	if trustRoot && unix.Stat(root, &st) == nil && right(&st) {
		return nil
	}
	return walk(ctx, root, func(fd int, st *unix.Stat_t) error {
		if right(st) {
			return nil
		}
		if err := unix.Fchownat(
			fd,
			"",
			-1,
			int(gid),
			unix.AT_EMPTY_PATH,
		); err != nil ||
			st.Mode&unix.S_IFMT == unix.S_IFLNK {
			return err
		}
		if st.Mode == sharedMode(st.Mode) && st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 { // which chown clears
			return nil
		}
		mode := sharedMode(st.Mode) &^ unix.S_IFMT
		if err := unix.Fchmodat(fd, "", mode, unix.AT_EMPTY_PATH); err == nil {
			return nil
		}
		return unix.Chmod(procPath(fd), mode) // before Linux 6.6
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

// A change is made to one file, which is open as a path handle.
type change func(fd int, st *unix.Stat_t) error

// walk changes every file below root, in parallel, and root last, so that a
// changed root stands for a finished walk.
func walk(ctx context.Context, root string, apply change) error {
	dir, err := os.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	w := walker{group, apply}
	if err := cmp.Or(w.contents(ctx, dir), group.Wait()); err != nil {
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
		own, err := openBelow(dir, ".", unix.O_PATH) // the batch may outlive dir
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
		return nil // deleted meanwhile, or another mount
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
	sub, err := openBelow(f, ".", unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer sub.Close()
	return w.contents(ctx, sub)
}
