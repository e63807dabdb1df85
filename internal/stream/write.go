package stream

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/tree"
)

// This file applies changes. Whatever they say, it stays inside the file or the tree that it was given: it follows no
// link, crosses no mount and opens no device.

type writer struct {
	// directories are those that have been entered, the top one first. An image has none.
	directories []*entry
	// entry and file are the image, or the file that is open.
	entry  *entry
	file   *os.File
	behind extent.WriteBehind
	remove func(dir *os.File, name string) error
}

func openWriter(ctx context.Context, path string) (*writer, error) {
	top, err := openTop(path)
	if err != nil {
		return nil, err
	}
	w := &writer{remove: func(dir *os.File, name string) error { return tree.RemoveFrom(ctx, dir, name) }}
	if top.is(unix.S_IFDIR) {
		w.directories = []*entry{top}
		return w, nil
	}
	w.entry = top
	if w.file, err = top.open(unix.O_WRONLY); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *writer) close() {
	_ = w.file.Close() // The caller flushes the copy, and so learns of a failure.
	w.entry.close()
	for _, dir := range w.directories {
		dir.close()
	}
}

// apply makes one change. The changes must come in an order that the rules allow.
func (w *writer) apply(c *change) error {
	switch c.kind {
	case writeData:
		return w.write(c.data, c.offset)
	case writeZeros:
		return w.zero(c.offset, c.length)
	case closeFile:
		return w.closeFile(c.attributes)
	default:
		return w.applyToDirectory(c)
	}
}

func (w *writer) applyToDirectory(c *change) error {
	last := len(w.directories) - 1
	dir := w.directories[last]
	switch c.kind {
	case enterDirectory:
		entered, err := findOrMake(dir, c.name, unix.S_IFDIR)
		if err == nil {
			w.directories = append(w.directories, entered)
		}
		return err
	case leaveDirectory:
		defer dir.close()
		w.directories = w.directories[:last]
		return dir.setAttributes(c.attributes)
	case openFile:
		return w.openFile(dir, c.name, c.length)
	case makeSpecial:
		return makeSpecialFile(dir, c)
	case makeHardLink:
		return w.link(dir, c.name, c.target)
	default:
		return w.remove(dir.handle, c.name)
	}
}

func (w *writer) write(data []byte, offset int64) error {
	if _, err := w.file.WriteAt(data, offset); err != nil {
		return err
	}
	w.behind.After(w.file, int64(len(data)))
	return nil
}

func (w *writer) zero(offset, length int64) error {
	err := unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return w.write(make([]byte, length), offset)
	} else if err != nil {
		return w.entry.fail("make a hole in", err)
	}
	return nil
}

// findOrMake returns a directory or a regular file, and makes an empty one if the name is free.
func findOrMake(dir *entry, name string, fileType uint32) (*entry, error) {
	var err error
	if fileType == unix.S_IFDIR {
		err = unix.Mkdirat(int(dir.handle.Fd()), name, 0o700)
	} else {
		err = unix.Mknodat(int(dir.handle.Fd()), name, fileType|0o600, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, dir.fail(fmt.Sprintf("create %q in", name), err)
	}
	return findOfType(dir, name, fileType)
}

func findOfType(dir *entry, name string, fileType uint32) (*entry, error) {
	found, err := dir.below(name)
	if err == nil && !found.is(fileType) {
		found.close()
		return nil, fmt.Errorf("%q in %s is not the type of file that was expected", name, dir.handle.Name())
	}
	return found, err
}

func (w *writer) openFile(dir *entry, name string, size int64) (err error) {
	if w.entry, err = findOrMake(dir, name, unix.S_IFREG); err != nil {
		return err
	}
	if w.file, err = w.entry.open(unix.O_WRONLY); err != nil || w.entry.stat.Size == size {
		return err
	}
	return w.file.Truncate(size)
}

func (w *writer) closeFile(a attributes) error {
	e, file := w.entry, w.file
	defer e.close()
	w.entry, w.file, w.behind = nil, nil, extent.WriteBehind{}
	if err := file.Close(); err != nil {
		return err
	}
	return e.setAttributes(a)
}

func makeSpecialFile(dir *entry, c *change) (err error) {
	fileType := c.attributes.mode & unix.S_IFMT
	if fileType == unix.S_IFLNK {
		err = unix.Symlinkat(c.target, int(dir.handle.Fd()), c.name)
	} else {
		err = unix.Mknodat(int(dir.handle.Fd()), c.name, fileType, int(c.attributes.device))
	}
	if err != nil {
		return dir.fail(fmt.Sprintf("create %q in", c.name), err)
	}
	made, err := findOfType(dir, c.name, fileType)
	if err != nil {
		return err
	}
	defer made.close()
	return made.setAttributes(c.attributes)
}

func (w *writer) link(dir *entry, name, firstPath string) error {
	first, err := w.directories[0].below(firstPath)
	if err != nil {
		return err
	} else if first == nil {
		return fmt.Errorf("%q is to be another name of %q, which does not exist", name, firstPath)
	}
	defer first.close()
	if err := unix.Linkat(unix.AT_FDCWD, first.path(), int(dir.handle.Fd()), name, unix.AT_SYMLINK_FOLLOW); err != nil {
		return dir.fail(fmt.Sprintf("create the hard link %q in", name), err)
	}
	return nil
}
