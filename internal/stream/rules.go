package stream

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/volume"
)

// This file decides whether a stream's changes are well formed, and stay within the size that it states. The sender
// applies the rules too, so that it never writes a stream that could not be read.

// nameCost is what each name counts for, so that endless empty files cannot get round the stated size.
const nameCost = 128

type rules struct {
	header *Header
	// budget is how many more bytes the stream may bring.
	budget int64
	// removals is how many more names it may remove.
	removals int64
	// depth counts the directories that are open, the top one included.
	depth  int
	inFile bool
	// next is the least offset of the next change to the file's data, and size is the file's length.
	next, size int64
}

func newRules(h *Header) *rules {
	if h.Volume.Kind == Directory {
		return &rules{header: h, budget: h.Size, removals: h.Size / nameCost, depth: 1}
	}
	return &rules{header: h, budget: h.Size, inFile: true, size: h.Size}
}

var errOutOfOrder = errors.New("its changes are out of order")

// check fails unless a change may come next.
func (r *rules) check(c *change) error {
	isTree := r.header.Volume.Kind == Directory
	untouched := r.depth == 1 && r.budget == r.header.Size && !r.inFile
	switch {
	case c.kind == endOfStream && (r.depth == 0 || untouched):
		return nil
	case c.kind == writeData || c.kind == writeZeros:
		return r.checkRange(c)
	case c.kind == endOfStream, !isTree, r.depth == 0, r.inFile != (c.kind == closeFile):
		return errOutOfOrder
	}
	if err := checkAttributes(c); err != nil {
		return err
	}
	switch c.kind {
	case closeFile:
		r.inFile = false
		return r.spend(extendedBytes(c.attributes))
	case leaveDirectory:
		r.depth--
		return r.spend(extendedBytes(c.attributes))
	default:
		return r.checkNamed(c)
	}
}

func (r *rules) checkRange(c *change) error {
	if !r.inFile || c.offset < r.next {
		return errOutOfOrder
	} else if c.length <= 0 || c.length > maxData || c.offset > r.size-c.length {
		return fmt.Errorf("it writes beyond the %d bytes that it states", r.size)
	}
	// Otherwise single bytes could each take a block.
	if r.next = c.offset + c.length; c.offset%blockSize != 0 || r.next%blockSize != 0 && r.next != r.size {
		return errors.New("it writes a part of a block")
	}
	return r.spend(int64(len(c.data)))
}

func (r *rules) checkNamed(c *change) error {
	if c.name == "" || c.name == "." || c.name == ".." || strings.ContainsAny(c.name, "/\x00") {
		return fmt.Errorf("%q is not the name of a file", c.name)
	}
	switch c.kind {
	case removeName:
		if r.removals--; r.removals < 0 {
			return r.tooLarge()
		}
		return nil
	case enterDirectory:
		if r.depth++; r.depth > maxDepth+1 {
			return errTooDeep
		}
	case openFile:
		if r.inFile, r.next, r.size = true, 0, c.length; c.length < 0 {
			return fs.ErrInvalid
		}
	case makeHardLink:
		if !isBelow(c.target) {
			return fmt.Errorf("the hard link %q leads to %q, which is not in the volume", c.name, c.target)
		}
		return r.spend(nameCost)
	default:
	}
	return r.spend(nameCost + int64(len(c.target)) + extendedBytes(c.attributes))
}

// isBelow reports whether a path leads only downwards. Unlike fs.ValidPath, it allows names that are not UTF-8.
func isBelow(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return len(path) < unix.PathMax
}

func checkAttributes(c *change) error {
	switch fileType := c.attributes.mode & unix.S_IFMT; fileType {
	case unix.S_IFLNK, unix.S_IFCHR, unix.S_IFBLK, unix.S_IFIFO, unix.S_IFSOCK:
	default:
		if c.kind == makeSpecial {
			return fmt.Errorf("%q is of no known type", c.name)
		}
	}
	for name := range c.attributes.extended {
		if !isPortable(name) {
			return fmt.Errorf("%q is not an extended attribute that a stream may set", name)
		}
	}
	if extendedBytes(c.attributes) > maxExtendedBytes {
		return errTooManyAttributes
	}
	return nil
}

var errTooManyAttributes = fmt.Errorf("a file has more than %s of extended attributes",
	volume.FormatSize(maxExtendedBytes))

func extendedBytes(a attributes) (bytes int64) {
	for name, value := range a.extended {
		bytes += int64(len(name) + len(value))
	}
	return bytes
}

func (r *rules) spend(bytes int64) error {
	if r.budget -= bytes; r.budget < 0 {
		return r.tooLarge()
	}
	return nil
}

func (r *rules) tooLarge() error { return tooLarge(r.header) }

// ErrTooLarge is the kind of error of contents that do not fit the size that their stream states.
var ErrTooLarge = errors.New("too large")

func tooLarge(h *Header) error {
	return volume.Errorf(ErrTooLarge, "it holds more than fits in its size of %s", volume.FormatSize(h.Volume.Capacity))
}
