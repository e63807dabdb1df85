package stream

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
)

// This file writes a stream.

const (
	// signature starts a stream's first line, which ends in its version.
	signature = "berth-stream "
	version   = 1
	// windowSize is how far back the compression looks. A reader refuses a stream that needs more than maxWindowSize.
	windowSize, maxWindowSize = 1 << 20, 8 << 20
	maxHeader                 = 64 << 10
)

var (
	little     = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Send writes a difference to a stream. After a failure the stream has no end, so no reader accepts it.
func Send(ctx context.Context, to io.Writer, h Header, d Difference, progress Progress) error {
	e, err := newEncoder(to, &h)
	if err != nil {
		return err
	}
	defer e.compressor.Reset(nil) // This waits for its goroutines.
	if err := d.each(newMeter(ctx, progress), e.encode); err != nil {
		return err
	}
	return e.end()
}

type encoder struct {
	compressor *zstd.Encoder
	rules      *rules
	// checksum is that of all records so far.
	checksum uint32
	record   []byte
}

func newEncoder(to io.Writer, h *Header) (*encoder, error) {
	if err := h.check(); err != nil {
		return nil, err
	}
	header, err := json.Marshal(h)
	if err != nil {
		return nil, err
	} else if len(header) > maxHeader {
		return nil, fmt.Errorf("its settings take more than %d bytes", maxHeader)
	}
	if _, err := fmt.Fprintf(to, "%s%d\n", signature, version); err != nil {
		return nil, err
	}
	compressor, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(windowSize),
		zstd.WithEncoderConcurrency(2), zstd.WithEncoderCRC(false))
	if err != nil {
		return nil, err
	}
	e := &encoder{compressor: compressor, rules: newRules(h)}
	if err := e.write(nil, header); err != nil {
		return nil, err
	}
	return e, compressor.Flush() // The receiver can then refuse the stream before any data has been found.
}

// write writes one record, whose body has two parts so that the data need not be copied.
func (e *encoder) write(fields, data []byte) error {
	length := little.AppendUint32(nil, uint32(len(fields)+len(data)))
	for _, part := range [][]byte{length, fields, data} {
		e.checksum = crc32.Update(e.checksum, castagnoli, part)
		if _, err := e.compressor.Write(part); err != nil {
			return err
		}
	}
	_, err := e.compressor.Write(little.AppendUint32(nil, e.checksum))
	return err
}

func (e *encoder) encode(c *change) error {
	if err := e.rules.check(c); err != nil {
		return err
	}
	e.record = appendChange(e.record[:0], c)
	return e.write(e.record, c.data)
}

func (e *encoder) end() error {
	if err := e.encode(&change{kind: endOfStream}); err != nil {
		return err
	}
	return e.compressor.Close()
}

// appendChange appends all of a change but its data.
func appendChange(b []byte, c *change) []byte {
	b = append(b, byte(c.kind))
	switch c.kind {
	case writeData:
		return appendNumbers(b, c.offset)
	case writeZeros:
		return appendNumbers(b, c.offset, c.length)
	case enterDirectory, removeName:
		return appendText(b, c.name)
	case leaveDirectory, closeFile:
		return appendAttributes(b, c.attributes)
	case openFile:
		return appendNumbers(appendText(b, c.name), c.length)
	case makeSpecial:
		return appendAttributes(appendText(appendText(b, c.name), c.target), c.attributes)
	case makeHardLink:
		return appendText(appendText(b, c.name), c.target)
	default:
		return b
	}
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(appendNumbers(b, int64(len(text))), text...)
}

func appendAttributes(b []byte, a attributes) []byte {
	b = appendNumbers(b, int64(a.mode), int64(a.uid), int64(a.gid), int64(a.device))
	for _, t := range []time.Time{a.modified, a.accessed} {
		b = appendNumbers(b, t.Unix(), int64(t.Nanosecond()))
	}
	for _, name := range slices.Sorted(maps.Keys(a.extended)) {
		b = appendText(appendText(b, name), a.extended[name])
	}
	return b
}
