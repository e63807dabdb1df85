package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// This file turns the body of a record into a change.

// fields are what is left of a record. After the first field that is not valid, all read as zero.
type fields struct {
	rest []byte
	bad  bool
}

func parseChange(record []byte) (*change, error) {
	c, f := &change{kind: changeKind(record[0])}, &fields{rest: record[1:]}
	switch c.kind {
	case endOfStream:
	case writeData:
		c.offset = f.number(0, math.MaxInt64)
		c.data, c.length, f.rest = f.rest, int64(len(f.rest)), nil
	case writeZeros:
		c.offset, c.length = f.number(0, math.MaxInt64), f.number(1, maxData)
	case enterDirectory, removeName:
		c.name = f.text(unix.NAME_MAX)
	case leaveDirectory, closeFile:
		c.attributes = f.attributes()
	case openFile:
		c.name, c.length = f.text(unix.NAME_MAX), f.number(0, math.MaxInt64)
	case makeSpecial:
		c.name, c.target, c.attributes = f.text(unix.NAME_MAX), f.text(unix.PathMax), f.attributes()
	case makeHardLink:
		c.name, c.target = f.text(unix.NAME_MAX), f.text(unix.PathMax)
	default:
		return nil, fmt.Errorf("it has a change of the unknown kind %d", c.kind)
	}
	if f.bad || len(f.rest) > 0 {
		return nil, errors.New("one of its changes is malformed")
	}
	return c, nil
}

func (f *fields) number(least, most int64) int64 {
	value, n := binary.Varint(f.rest)
	if n <= 0 || value < least || value > most {
		f.rest, f.bad = nil, true
		return 0
	}
	f.rest = f.rest[n:]
	return value
}

func (f *fields) text(longest int64) string {
	length := f.number(0, longest)
	if length > int64(len(f.rest)) {
		f.rest, f.bad = nil, true
		return ""
	}
	text := string(f.rest[:length])
	f.rest = f.rest[length:]
	return text
}

func (f *fields) time() time.Time {
	return time.Unix(f.number(math.MinInt64, math.MaxInt64), f.number(0, int64(time.Second)-1))
}

func (f *fields) attributes() attributes {
	const mostID, longestValue = math.MaxUint32 - 1, 64 << 10 // The last id means "leave it as it is".
	a := attributes{
		mode: uint32(f.number(0, math.MaxUint16)), uid: uint32(f.number(0, mostID)), gid: uint32(f.number(0, mostID)),
		device: uint64(f.number(0, math.MaxUint32)), modified: f.time(), accessed: f.time(),
		extended: map[string]string{},
	}
	for len(f.rest) > 0 {
		name := f.text(unix.NAME_MAX)
		a.extended[name] = f.text(longestValue)
	}
	return a
}
