package stream

import (
	"context"
	"io"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
)

// A Difference is what turns old contents into new ones. Its paths are all files, or all directories.
//
// The new contents may be written to meanwhile. The result is then a mixture of what they held at different times,
// which is good only as the start of a later copy.
type Difference struct {
	New string
	// Old is empty if there are no old contents.
	Old string
	// Summary, if set, is read in place of Old. It has what [Summarize] wrote of the old contents.
	Summary io.Reader
	// Twin may name contents that are known to equal the old ones, and may be Old itself. Where the new contents share
	// their blocks with those, nothing is read.
	Twin string
	// LeaveOutFreeBlocks is for an image that holds a filesystem, which nobody may write to. The blocks that the
	// filesystem does not use are not copied, and the receiver's old image is not assumed to have them.
	LeaveOutFreeBlocks bool
	// IgnoreDirectoryTimes leaves out a directory of which only the time differs.
	IgnoreDirectoryTimes bool
	// Only, if set, limits the data that is read to what a Copy of the same contents has written.
	Only *Touched
}

// versions has one file or directory as it is in the three contents of a Difference. Old and twin may be nil.
type versions struct{ new, old, twin *entry }

func (v versions) close() {
	v.new.close()
	v.old.close()
	v.twin.close()
}

func (d Difference) open() (v versions, err error) {
	if v.new, err = openTop(d.New); err == nil {
		v.old, err = openTop(d.Old)
	}
	if err == nil && d.Old != "" && d.Twin != "" && onOneFilesystem(d.New, d.Twin) {
		v.twin, err = openTop(d.Twin)
	}
	if err != nil {
		v.close()
	}
	return v, err
}

// onOneFilesystem reports whether the addresses of two files' blocks can be compared.
func onOneFilesystem(a, b string) bool {
	ofA, errA := filesystem.MountedID(a)
	ofB, errB := filesystem.MountedID(b)
	return errA == nil && errB == nil && ofA == ofB
}

// each passes the changes to emit.
func (d Difference) each(m meter, emit sink) error {
	top, err := d.open()
	if err != nil {
		return err
	}
	defer top.close()
	if d.Summary != nil {
		if top.old, err = openSummary(d.Summary); err != nil {
			return err
		} else if !top.old.is(top.new.stat.Mode & unix.S_IFMT) {
			return errBadSummary
		}
	}
	c := newComparer(m)
	if top.new.is(unix.S_IFDIR) {
		return newWalker(c, emit, d).directory(top, "", "")
	}
	files, err := d.openImage(top)
	if err != nil {
		return err
	}
	defer files.close()
	return c.compare(files, emit)
}

// openImage opens contents that are one file.
func (d Difference) openImage(top versions) (*files, error) {
	f, err := openFiles(top)
	if err != nil {
		return nil, err
	}
	// A loop device writes past the page cache, so what was read while it did so may be stale there.
	f.advise(unix.FADV_DONTNEED)
	if f.only = d.Only; d.LeaveOutFreeBlocks {
		f.freeNew = filesystem.ReadFreeMap(f.new)
	}
	if d.LeaveOutFreeBlocks && f.old != nil {
		f.freeOld = filesystem.ReadFreeMap(f.old)
	}
	return f, nil
}

// Work returns how many bytes a Progress is told of in all. No more than that many are written, unless a filesystem
// compresses its files.
func (d Difference) Work(ctx context.Context) (bytes int64, err error) {
	top, err := d.open()
	if err != nil {
		return 0, err
	}
	defer top.close()
	if top.new.is(unix.S_IFDIR) {
		size, err := Measure(ctx, d.New)
		return size.Bytes, err
	}
	files, err := d.openImage(top)
	if err != nil {
		return 0, err
	}
	defer files.close()
	err = files.eachPlan(func(p plan) error {
		bytes += p.suspect.Bytes()
		return context.Cause(ctx)
	})
	return bytes, err
}

// A Size is how much a tree holds.
type Size struct {
	// Bytes counts the data of its files, without their holes.
	Bytes int64
	// Names counts its files of all types.
	Names int64
}

// Measure returns the size of the tree at a path.
func Measure(ctx context.Context, path string) (size Size, err error) {
	top, err := openTop(path)
	if err != nil {
		return size, err
	}
	defer top.close()
	err = size.add(ctx, top, map[inode]bool{}, 0)
	return size, err
}

func (s *Size) add(ctx context.Context, e *entry, counted map[inode]bool, depth int) error {
	if !counted[e.inode()] {
		s.Bytes += e.dataBytes()
	}
	if !e.is(unix.S_IFDIR) {
		if e.stat.Nlink > 1 {
			counted[e.inode()] = true
		}
		return context.Cause(ctx)
	} else if depth > maxDepth {
		return errTooDeep
	}
	names, err := e.names()
	for _, name := range names {
		child, err := e.below(name)
		if child != nil {
			s.Names++
			err = s.add(ctx, child, counted, depth+1)
			child.close()
		}
		if err != nil {
			return err
		}
	}
	return err
}
