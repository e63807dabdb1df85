package stream

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/extent"
)

// This file writes a summary, which stands in for old contents that are on another machine. It has their names, their
// attributes and a digest of each chunk of their data. It comes in the order in which a Difference needs it, so neither
// side keeps it in memory, and both read their disks at the same time. It is never stored.

const (
	// chunkSize is the unit in which a summary describes data, and in which what differs from it is sent.
	chunkSize = 64 << 10
	// digestSize is how much of a chunk's SHA-256 is kept.
	digestSize = 16
)

// A summaryRecord has exactly one of its fields.
type summaryRecord struct {
	Entry *summaryEntry
	// Chunks belong to the last entry.
	Chunks *summaryChunks
	End    bool
}

// A summaryEntry is a file of any type. A directory is followed by its children, in the order of their names.
type summaryEntry struct {
	// Depth is 0 for the top directory, or for the image.
	Depth                int
	Name, Target         string
	Device, Inode, Links uint64
	Size                 int64
	Attributes           []byte
	Names                []string
	// Partial is set if data without a digest is not to be compared. Otherwise such data is a hole.
	Partial bool
}

// summaryChunks has the digests of adjacent chunks, of at most maxData bytes in all.
type summaryChunks struct {
	Offset  int64
	Digests []byte
}

func (c *summaryChunks) covered() extent.Range {
	return extent.Range{Offset: c.Offset, Length: int64(len(c.Digests)) / digestSize * chunkSize}
}

// appendDigests appends the digests of whole chunks.
func appendDigests(digests, data []byte) []byte {
	for chunk := range slices.Chunk(data, chunkSize) {
		sum := sha256.Sum256(chunk)
		digests = append(digests, sum[:digestSize]...)
	}
	return digests
}

// Summarize writes the summary of a file or a directory. If only is not nil, it leaves out the data that was not
// written there, and the summary is then good only for [Verify]. The changes that are found with a summary may be
// applied while it is still being written.
func Summarize(ctx context.Context, to io.Writer, path string, only *Touched) error {
	top, err := openTop(path)
	if err != nil {
		return err
	}
	defer top.close()
	buffered := bufio.NewWriter(to)
	s := summarizer{gob.NewEncoder(buffered), newMeter(ctx, nil), only, make([]byte, maxData)}
	if err := s.entry(top, 0, "", ""); err != nil {
		return err
	}
	if err := s.encoder.Encode(summaryRecord{End: true}); err != nil {
		return err
	}
	return buffered.Flush()
}

type summarizer struct {
	encoder *gob.Encoder
	meter   meter
	only    *Touched
	buffer  []byte
}

func (s summarizer) entry(e *entry, depth int, name, entryPath string) error {
	if depth > maxDepth+1 {
		return errTooDeep
	}
	a, err := e.attributes()
	if err != nil {
		return err
	}
	described := &summaryEntry{
		Depth: depth, Name: name, Device: e.stat.Dev, Inode: e.stat.Ino, Size: e.stat.Size,
		Links:      uint64(e.stat.Nlink), //nolint:unconvert // Its type depends on the processor.
		Attributes: appendAttributes(nil, a), Partial: s.only.limits() && (depth == 0 || !s.only.files[entryPath]),
	}
	if described.Target, err = e.linkTarget(); err == nil && e.is(unix.S_IFDIR) {
		described.Names, err = e.names()
	}
	if err != nil {
		return err
	}
	slices.Sort(described.Names)
	if err := s.encoder.Encode(summaryRecord{Entry: described}); err != nil {
		return err
	}
	if e.is(unix.S_IFREG) && (depth == 0 || !described.Partial) {
		return s.data(e, described.Partial)
	}
	for _, name := range described.Names {
		child, err := e.below(name)
		if child != nil {
			err = s.entry(child, depth+1, name, path.Join(entryPath, name))
			child.close()
		}
		if err != nil {
			return err
		}
	}
	return s.meter(0, 0)
}

func (s summarizer) data(e *entry, partial bool) error {
	f, err := openFiles(versions{new: e})
	if err != nil {
		return err
	}
	defer f.close()
	f.advise(unix.FADV_DONTNEED) // The disk is to be read, and not what the kernel remembers of writing to it.
	if partial {
		f.only = s.only
	}
	return f.eachPlan(func(p plan) error {
		return f.eachPiece(p.suspect.InBlocks(chunkSize), func(piece extent.Range) error {
			data := s.buffer[:piece.Length]
			if err := readPadded(f.new, data, piece.Offset); err != nil {
				return err
			}
			if err := s.meter(0, 0); err != nil {
				return err
			}
			return s.encoder.Encode(summaryRecord{Chunks: &summaryChunks{piece.Offset, appendDigests(nil, data)}})
		})
	})
}
