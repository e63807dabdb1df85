package stream

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/extent"
)

// This file reads a summary, and compares data with it.

// A summaryReader is one record ahead of its user.
type summaryReader struct {
	decoder *gob.Decoder
	next    summaryRecord
}

// A summarized is a file of the old contents, of which only the summary is at hand.
type summarized struct {
	*summaryEntry
	reader     *summaryReader
	attributes attributes
}

var errBadSummary = errors.New("the summary of the old contents is not valid")

// openSummary returns the top of the contents that a summary describes.
func openSummary(from io.Reader) (*entry, error) {
	r := &summaryReader{decoder: gob.NewDecoder(from)}
	if err := r.advance(); err != nil {
		return nil, err
	} else if r.next.Entry == nil {
		return nil, errBadSummary
	}
	return r.takeEntry()
}

func (r *summaryReader) advance() error {
	r.next = summaryRecord{}
	if err := r.decoder.Decode(&r.next); err != nil {
		return fmt.Errorf("the summary of the old contents cannot be read: %w", err)
	}
	return nil
}

// takeEntry consumes the next record, which is an entry.
func (r *summaryReader) takeEntry() (*entry, error) {
	described := r.next.Entry
	f := &fields{rest: described.Attributes}
	e := &entry{summary: &summarized{described, r, f.attributes()}}
	if f.bad {
		return nil, errBadSummary
	}
	e.stat = unix.Stat_t{Mode: e.summary.attributes.mode, Dev: described.Device, Ino: described.Inode}
	if e.stat.Size, e.stat.Nlink = described.Size, 1; described.Links > 1 {
		e.stat.Nlink = 2 // All that matters is that the file has further names.
	}
	return e, r.advance()
}

// child returns one of a directory's children, or nil. They must be asked for in the order of their names.
func (s *summarized) child(name string) (found *entry, err error) {
	for r := s.reader; !r.next.End; {
		switch e := r.next.Entry; {
		case e == nil, e.Depth > s.Depth+1, e.Depth == s.Depth+1 && e.Name < name: // Nobody has asked for this one.
			if err := r.advance(); err != nil {
				return nil, err
			}
		case e.Depth == s.Depth+1 && e.Name == name:
			return r.takeEntry()
		default:
			return found, nil
		}
	}
	return found, nil
}

// takeChunks returns the next digests of a file's data, or nil after the last. They begin at an offset or later.
func (s *summarized) takeChunks(from int64) (*summaryChunks, error) {
	chunks := s.reader.next.Chunks
	if chunks == nil {
		return chunks, nil
	}
	if r := chunks.covered(); r.Offset < from || r.Offset%chunkSize != 0 || r.Length == 0 || r.Length > maxData {
		return nil, errBadSummary
	}
	return chunks, s.reader.advance()
}

// compareWithSummary is compare for a file whose old version is known by its summary.
func (c *comparer) compareWithSummary(f *files, emit sink) error {
	for at := int64(0); at < f.size; {
		chunks, err := f.summary.takeChunks(at)
		if err != nil {
			return err
		}
		covered := extent.Range{Offset: f.size}
		if chunks != nil && chunks.Offset < f.size {
			covered = chunks.covered()
		}
		if holeInOld := (extent.Range{Offset: at, Length: covered.Offset - at}); !f.summary.Partial {
			err = c.compareWithin(f, holeInOld, emit)
		}
		if err == nil && covered.Length > 0 {
			err = c.compareChunks(f, chunks, emit)
		}
		if at = covered.End(); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparer) compareChunks(f *files, chunks *summaryChunks, emit sink) error {
	piece := chunks.covered()
	now := c.new[:piece.Length]
	if err := readPadded(f.new, now, piece.Offset); err != nil {
		return err
	}
	digests := appendDigests(nil, now)
	unchanged := func(from, _ int) bool {
		at := from / chunkSize * digestSize
		return bytes.Equal(digests[at:at+digestSize], chunks.Digests[at:at+digestSize])
	}
	return c.emitRuns(now[:min(piece.Length, f.size-piece.Offset)], piece.Offset, unchanged, emit)
}
