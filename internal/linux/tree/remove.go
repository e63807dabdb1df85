package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// Remove deletes path and everything below it. It succeeds if path is missing, and fails if it meets a mount point.
func Remove(ctx context.Context, path string) error {
	defer failpoint.Around()()
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return remover{}.entry(ctx, parent, filepath.Base(path))
}

// RemoveFrom is Remove for one entry of an open directory.
func RemoveFrom(ctx context.Context, dir *os.File, name string) error {
	return remover{}.entry(ctx, dir, name)
}

// Empty deletes all below an open directory, durably. If before is set, it is
// given each regular file, open for writing, ahead of its deletion.
func Empty(ctx context.Context, dir *os.File, before func(*os.File) error) error {
	defer failpoint.Around()()
	if err := (remover{before}).contents(ctx, dir); err != nil {
		return err
	}
	return dir.Sync()
}

type remover struct{ before func(*os.File) error }

func (r remover) contents(ctx context.Context, dir *os.File) error {
	// Deleting can reorder a directory, so read it until a pass finds nothing.
	for found := true; found; {
		found = false
		if _, err := dir.Seek(0, 0); err != nil {
			return err
		}
		if err := eachBatch(dir, func(names []string) error {
			found = true
			for _, name := range names {
				if err := r.entry(ctx, dir, name); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (r remover) entry(ctx context.Context, dir *os.File, name string) error {
	err := r.callBefore(dir, name)
	if err == nil {
		err = unix.Unlinkat(int(dir.Fd()), name, 0)
	}
	if errors.Is(err, unix.EISDIR) {
		var sub *os.File
		if sub, err = OpenBelow(dir, name, unix.O_DIRECTORY); err == nil {
			err = r.contents(ctx, sub)
			_ = sub.Close()
			if err != nil {
				return err
			}
			err = unix.Unlinkat(int(dir.Fd()), name, unix.AT_REMOVEDIR)
		}
	}
	path := filepath.Join(dir.Name(), name)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, unix.EXDEV), errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%s is a mount point, and nothing under a mount is deleted; unmount it first", path)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("remove %s: %w; if it is in a btrfs snapshot, run `btrfs subvolume delete` on that",
			path, unix.EROFS)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("remove %s: %w; if it or its directory is immutable, run `chattr -i` on that",
			path, unix.EPERM)
	}
	return fmt.Errorf("remove %s: %w", path, err)
}

// callBefore calls r.before for an entry that is the last link to a regular file.
func (r remover) callBefore(dir *os.File, name string) error {
	if r.before == nil {
		return nil
	}
	handle, err := OpenBelow(dir, name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer handle.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(handle.Fd()), &st); err != nil {
		return err
	}
	// Skip a file with other hard links, which may be outside the tree. If they are all inside, the last one to be
	// deleted gets past this check.
	if isLastLinkToFile := st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink <= 1; !isLastLinkToFile {
		return nil
	}
	file, err := os.OpenFile(procPath(int(handle.Fd())), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return r.before(file)
}

// procPath returns a path that leads to exactly the file that an O_PATH descriptor refers to.
func procPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
