package stream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// forge returns a stream with correct checksums around any records. The first is the header.
func forge(t testing.TB, records ...[]byte) []byte {
	stream := bytes.NewBufferString(signature + "1\n")
	compressor, err := zstd.NewWriter(stream, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(64<<10),
		zstd.WithEncoderLevel(zstd.SpeedFastest))
	testenv.Must(t, err)
	e := &encoder{compressor: compressor}
	for _, record := range records {
		testenv.Must(t, e.write(record, nil))
	}
	testenv.Must(t, compressor.Close())
	return stream.Bytes()
}

func recordsOf(h Header, changes ...change) [][]byte {
	header, _ := json.Marshal(h) // Plain data always encodes.
	records := [][]byte{header}
	for _, c := range append(changes, change{kind: endOfStream}) {
		records = append(records, append(appendChange(nil, &c), c.data...))
	}
	return records
}

func ofType(fileType uint32) attributes {
	now := time.Unix(1e9, 0)
	return attributes{
		mode:     fileType | 0o700,
		uid:      uint32(os.Getuid()),
		gid:      uint32(os.Getgid()),
		modified: now,
		accessed: now,
	}
}

var (
	leave     = change{kind: leaveDirectory, attributes: ofType(unix.S_IFDIR)}
	closeIt   = change{kind: closeFile, attributes: ofType(unix.S_IFREG)}
	someBytes = change{kind: writeData, data: []byte("written")}
)

func symlink(name, target string) change {
	return change{kind: makeSpecial, name: name, target: target, attributes: ofType(unix.S_IFLNK)}
}

// hostile has streams for a directory that try to reach the files beside it, or to outgrow their size.
func hostile() map[string][]change {
	open := func(name string) change {
		return change{kind: openFile, name: name, length: int64(len(someBytes.data))}
	}
	huge := change{kind: openFile, name: "f", length: 1 << 40}
	megabyte, endless := make([]byte, maxData), []change{huge}
	for i := range int64(30) {
		endless = append(endless, change{kind: writeData, offset: i * maxData, data: megabyte})
	}
	aclOfXFS := closeIt
	aclOfXFS.attributes.extended = map[string]string{"trusted.SGI_ACL_FILE": "x"}
	return map[string][]change{
		"a parent's name": {
			{kind: enterDirectory, name: ".."},
			open("victim"),
			someBytes,
			closeIt,
			leave,
			leave,
		},
		"a path for a name":   {open("../victim"), someBytes, closeIt, leave},
		"removing the parent": {{kind: removeName, name: ".."}, leave},
		"leaving the top":     {leave, {kind: removeName, name: "victim"}},
		"entering a link": {
			symlink("l", ".."),
			{kind: enterDirectory, name: "l"},
			open("victim"),
			closeIt,
			leave,
			leave,
		},
		"opening a link": {symlink("l", "../victim"), open("l"), someBytes, closeIt, leave},
		"opening a pipe": {
			{kind: makeSpecial, name: "p", attributes: ofType(unix.S_IFIFO)},
			open("p"),
			closeIt,
			leave,
		},
		"a hard link upwards":   {{kind: makeHardLink, name: "h", target: "../victim"}, open("h"), closeIt, leave},
		"a hard link by a link": {symlink("l", ".."), {kind: makeHardLink, name: "h", target: "l/victim"}, leave},
		"a hard link to a link": {
			symlink("l", "../victim"),
			{kind: makeHardLink, name: "h", target: "l"},
			open("h"),
			closeIt,
			leave,
		},
		"data without a file":     {someBytes, leave},
		"the same bytes twice":    {open("f"), someBytes, someBytes, closeIt, leave},
		"data beyond the end":     {{kind: openFile, name: "f", length: 3}, someBytes, closeIt, leave},
		"more than its size":      append(endless, closeIt, leave),
		"a part of a block":       {huge, someBytes, closeIt, leave},
		"an unfinished file":      {open("f")},
		"a filesystem's own name": {open("f"), aclOfXFS, leave},
	}
}

// applyBesideVictim applies a stream to a directory, and fails the test if anything beside that changes.
func applyBesideVictim(t *testing.T, stream []byte) error {
	dir := t.TempDir()
	testenv.Must(t, os.Mkdir(dir+"/volume", 0o700))
	testenv.Must(t, os.WriteFile(dir+"/victim", []byte("precious"), 0o600))
	before := describe(t, dir+"/victim")
	err := apply(t, stream, dir+"/volume")
	var st unix.Stat_t
	testenv.Must(t, unix.Stat(dir+"/victim", &st))
	size, errSize := Measure(t.Context(), dir+"/volume")
	if errSize == nil && size.Bytes > treeHeader().Size+size.Names*blockSize {
		t.Errorf("the stream has expanded to %d bytes", size.Bytes)
	}
	testenv.Must(t, os.Chmod(dir+"/volume", 0o700))
	names, _ := os.ReadDir(dir)
	diff := cmp.Diff(before, describe(t, dir+"/victim"))
	if diff != "" || st.Nlink != 1 || len(names) != 2 {
		t.Errorf("the stream has reached outside its directory: %v, %d links\n%s", names, st.Nlink, diff)
	}
	return err
}

func TestAHostileStreamStaysInsideItsDirectoryAndItsSize(t *testing.T) {
	for name, changes := range hostile() {
		t.Run(name, func(t *testing.T) {
			if applyBesideVictim(t, forge(t, recordsOf(treeHeader(), changes...)...)) == nil {
				t.Error("it was accepted")
			}
		})
	}
	friendly := recordsOf(treeHeader(), symlink("l", "../victim"), change{kind: openFile, name: "f", length: 7},
		someBytes, closeIt, leave)
	testenv.Must(t, applyBesideVictim(t, forge(t, friendly...)))
}

func TestChangesCannotFillATreeBeyondItsSize(t *testing.T) {
	dir, h := t.TempDir(), treeHeader()
	h.Base = &someSnapshot
	testenv.Must(t, os.WriteFile(dir+"/base", randomBytes(h.Size-1000), 0o600))
	more := []change{
		{kind: openFile, name: "more", length: 2000},
		{kind: writeData, data: randomBytes(2000)},
		closeIt,
		leave,
	}
	if err := apply(t, forge(t, recordsOf(h, more...)...), dir); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestHeadersThatAreRefused(t *testing.T) {
	good, _ := json.Marshal(treeHeader())
	for _, edit := range [][2]string{
		{`"directory"`, `"zfs"`},
		{`"monday"`, `"../monday"`},
		{`"aaaaaaaa`, `"/aaaaaaa`},
		{`"capacity":8388608`, `"capacity":-1`},
		{`"size":`, `"size":9`},
		{`"size":`, `"encrypted":true,"size":`},
		{`"2001-`, `"9999-`},
	} {
		_, err := NewReader(bytes.NewReader(forge(t, bytes.Replace(good, []byte(edit[0]), []byte(edit[1]), 1))))
		if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), "header is not valid") {
			t.Errorf("a header with %s gives %v", edit[1], err)
		}
	}
}

func readAll(stream io.Reader) (changes []string, err error) {
	r, err := NewReader(stream)
	if err != nil {
		return nil, err
	}
	err = r.each(func(c *change) error {
		changes = append(changes, fmt.Sprint(*c))
		return nil
	})
	return append(changes, fmt.Sprint(r.Header.Volume, r.Header.Snapshot, r.Header.Size)), err
}

func smallStream(t testing.TB) []byte {
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(dir+"/file", randomBytes(100), 0o600))
	testenv.Must(t, os.Symlink("file", dir+"/link"))
	return send(t, treeHeader(), Difference{New: dir})
}

func TestNoCutAndNoFlippedBitGoesUnnoticed(t *testing.T) {
	stream := smallStream(t)
	wanted, err := readAll(iotest.OneByteReader(bytes.NewReader(stream)))
	testenv.Must(t, err)
	for i := range stream {
		if _, err := readAll(bytes.NewReader(stream[:i])); !errors.Is(err, volume.ErrInvalid) {
			t.Fatalf("a stream that is cut at byte %d gives %v", i, err)
		}
		damaged := bytes.Clone(stream)
		damaged[i] ^= 1 << (i % 8)
		// A few bits mean nothing, such as those that make the compression's window larger.
		got, err := readAll(bytes.NewReader(damaged))
		if !errors.Is(err, volume.ErrInvalid) && !cmp.Equal(got, wanted) {
			t.Fatalf("a stream that is damaged at byte %d gives %v", i, err)
		}
	}
}

func TestTheCauseOfAFailureIsNamed(t *testing.T) {
	stream := smallStream(t)
	for wanted, input := range map[string]io.Reader{
		"cannot be read: timeout":  io.MultiReader(bytes.NewReader(stream[:40]), iotest.ErrReader(iotest.ErrTimeout)),
		"line ends were converted": bytes.NewReader(bytes.ReplaceAll(stream, []byte("\n"), []byte("\r\n"))),
		`starts with "Welcome to`:  io.MultiReader(strings.NewReader("Welcome to other\n"), bytes.NewReader(stream)),
		"is version 2":             strings.NewReader(signature + "2\n"),
		"cut short":                strings.NewReader("berth"),
	} {
		if _, err := readAll(input); err == nil || !strings.Contains(err.Error(), wanted) {
			t.Errorf("got %v, not %q", err, wanted)
		}
	}
}

// FuzzBytes gives the reader any bytes.
func FuzzBytes(f *testing.F) {
	f.Add(smallStream(f))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, err := readAll(bytes.NewReader(stream)); err != nil && !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("the error does not blame the stream: %v", err)
		}
	})
}

// FuzzRecords gets past the compression and the checksums, and applies what it finds. Blank lines separate records.
func FuzzRecords(f *testing.F) {
	for _, changes := range hostile() {
		if len(changes) < 10 {
			f.Add(bytes.Join(recordsOf(treeHeader(), changes...)[1:], []byte("\n\n")))
		}
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		records := slices.Concat(recordsOf(treeHeader())[:1], bytes.Split(lines, []byte("\n\n")))
		_ = applyBesideVictim(t, forge(t, records...))
	})
}
