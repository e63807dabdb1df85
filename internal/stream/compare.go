package stream

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
)

// This file finds the changes to one file's data.

const (
	// blockSize is the unit in which files are compared, and in which holes are kept.
	blockSize = 4096
	// window is how much of a file is planned at once, so that memory does not grow with the file.
	window = 512 << 20
)

// files are the open versions of one file. Old and twin may be nil.
type files struct {
	new, old, twin   *os.File
	size             int64
	freeNew, freeOld filesystem.FreeMap
	only             *Touched
	// summary is set in place of old if that is on another machine.
	summary *summarized
}

func openFiles(v versions) (f *files, err error) {
	f = &files{size: v.new.stat.Size}
	if v.old != nil {
		f.summary = v.old.summary
	}
	if f.new, err = v.new.open(unix.O_RDONLY); err == nil {
		f.old, err = v.old.open(unix.O_RDONLY)
	}
	if err == nil {
		f.twin, err = v.twin.open(unix.O_RDONLY)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	if f.size > blockSize {
		f.advise(unix.FADV_RANDOM) // See extent.Readahead.
	}
	return f, nil
}

// advise tells the kernel how the new file and the old will be used.
func (f *files) advise(advice int) {
	for _, file := range []*os.File{f.new, f.old} {
		if file != nil {
			_ = unix.Fadvise(int(file.Fd()), 0, 0, advice)
		}
	}
}

func (f *files) close() { _, _, _ = f.new.Close(), f.old.Close(), f.twin.Close() } // Closing nil only fails.

// A plan says what is to be read of one window.
type plan struct {
	// suspect has the bytes that may have to be sent.
	suspect extent.Set
	// unknown has the bytes that the receiver may lack even where the old file has them. They are not compared.
	unknown extent.Set
}

func (f *files) whole() extent.Range { return extent.Range{Length: f.size} }

func (f *files) eachPlan(do func(plan) error) error { return f.eachPlanWithin(f.whole(), do) }

func (f *files) eachPlanWithin(within extent.Range, do func(plan) error) error {
	for at := within.Offset; at < within.End(); at += window {
		next, err := f.nextOfInterest(at)
		if err != nil {
			return err
		}
		at = max(at, next/window*window)
		if at >= within.End() {
			break
		}
		part := extent.Range{Offset: at, Length: min(window, within.End()-at)}
		differing, err := f.mayDiffer(part)
		if err != nil {
			return err
		}
		unknown := freeWithin(f.freeOld, part)
		suspect := differing.InBlocks(blockSize).Within(part).With(unknown).Without(freeWithin(f.freeNew, part))
		if err := do(plan{suspect, unknown}); err != nil {
			return err
		}
	}
	return nil
}

func freeWithin(m filesystem.FreeMap, part extent.Range) (free extent.Set) {
	m.EachRun(part.Offset, part.End(), func(offset, length int64) {
		free = append(free, extent.Range{Offset: offset, Length: length})
	})
	return free.Within(part)
}

// nextOfInterest skips the holes that the files have in common, which can be terabytes long.
func (f *files) nextOfInterest(at int64) (int64, error) {
	if f.size <= window || f.freeOld != (filesystem.FreeMap{}) {
		return at, nil
	}
	next := f.size
	for _, file := range []*os.File{f.new, f.old} {
		if file == nil {
			continue
		}
		if data, err := file.Seek(at, unix.SEEK_DATA); err == nil {
			next = min(next, data)
		} else if !errors.Is(err, unix.ENXIO) {
			return 0, err
		}
	}
	return next, nil
}

// mayDiffer goes by the extent maps if it can, and otherwise returns all that either file has data in.
func (f *files) mayDiffer(part extent.Range) (extent.Set, error) {
	if f.only.limits() {
		return f.only.ranges.Within(part), nil
	} else if f.twin != nil {
		if differing, err := extent.DifferencesWithin(f.new, f.twin, part); !errors.Is(err, errors.ErrUnsupported) {
			return differing, err
		}
	}
	inNew, err := extent.DataWithin(f.new, part)
	if err != nil || f.old == nil {
		return inNew, err
	}
	inOld, err := extent.DataWithin(f.old, part)
	return inNew.With(inOld), err
}

// A comparer has the buffers for comparing one file after another.
type comparer struct {
	meter    meter
	new, old []byte
}

func newComparer(m meter) *comparer {
	return &comparer{m, make([]byte, maxData), make([]byte, maxData)}
}

// eachPiece divides ranges into pieces that fit a buffer, and has the files read ahead of them.
func (f *files) eachPiece(ranges extent.Set, do func(extent.Range) error) error {
	ahead := extent.NewReadahead(ranges, f.new, f.old)
	for _, r := range ranges {
		for at := r.Offset; at < r.End(); at += maxData {
			piece := extent.Range{Offset: at, Length: min(maxData, r.End()-at)}
			ahead.Before(piece.Length)
			if err := do(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare emits the changes to a file's data.
func (c *comparer) compare(f *files, emit sink) error {
	if f.summary != nil {
		return c.compareWithSummary(f, emit)
	}
	return c.compareWithin(f, f.whole(), emit)
}

func (c *comparer) compareWithin(f *files, within extent.Range, emit sink) error {
	return f.eachPlanWithin(within, func(p plan) error {
		return f.eachPiece(p.suspect, func(piece extent.Range) error {
			return c.comparePiece(f, piece, &p.unknown, emit)
		})
	})
}

// comparePiece emits the changes to one piece. It drops from unknown what it has passed.
func (c *comparer) comparePiece(f *files, piece extent.Range, unknown *extent.Set, emit sink) error {
	now, before := c.new[:piece.Length], c.old[:piece.Length]
	if err := readPadded(f.new, now, piece.Offset); err != nil {
		return err
	}
	if err := readPadded(f.old, before, piece.Offset); err != nil {
		return err
	}
	unchanged := func(from, to int) bool {
		for len(*unknown) > 0 && (*unknown)[0].End() <= piece.Offset+int64(from) {
			*unknown = (*unknown)[1:]
		}
		known := len(*unknown) == 0 || (*unknown)[0].Offset >= piece.Offset+int64(to)
		return known && bytes.Equal(now[from:to], before[from:to])
	}
	return c.emitRuns(now, piece.Offset, unchanged, emit)
}

// emitRuns emits one change for each run of a piece's blocks that need the same. It asks about the blocks in order.
func (c *comparer) emitRuns(now []byte, offset int64, unchanged func(from, to int) bool, emit sink) error {
	const nothing = endOfStream
	need := func(from, to int) changeKind {
		switch {
		case unchanged(from, to):
			return nothing
		case block.Zero(now[from:to]):
			return writeZeros
		}
		return writeData
	}
	for start := 0; start < len(now); {
		end := min(start+blockSize, len(now))
		run := change{kind: need(start, end), offset: offset + int64(start)}
		for end < len(now) && need(end, min(end+blockSize, len(now))) == run.kind {
			end = min(end+blockSize, len(now))
		}
		if run.length = int64(end - start); run.kind == writeData {
			run.data = now[start:end]
		}
		if err := c.meter(run.length, int64(len(run.data))); err != nil {
			return err
		}
		if start = end; run.kind == nothing {
			continue
		}
		if err := emit(&run); err != nil {
			return err
		}
	}
	return nil
}

// readPadded fills a buffer from a file, with zeros beyond its end. A file that is nil is empty.
func readPadded(file *os.File, buffer []byte, offset int64) (err error) {
	n := 0
	if file != nil {
		n, err = file.ReadAt(buffer, offset)
		if len(buffer) == maxData { // A large copy must not push the workloads' own data out of the page cache.
			_ = unix.Fadvise(int(file.Fd()), offset, maxData, unix.FADV_DONTNEED)
		}
	}
	if clear(buffer[n:]); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
