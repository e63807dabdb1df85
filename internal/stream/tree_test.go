package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

var someSnapshot = Snapshot{Name: "monday", Identity: strings.Repeat("a", 32), Taken: time.Unix(1e9, 0).UTC()}

func treeHeader() Header {
	const capacity = 8 * volume.MiB
	return Header{
		Volume:   Settings{Kind: Directory, Capacity: capacity},
		Snapshot: someSnapshot,
		Size:     TreeSize(capacity),
	}
}

// send returns the stream of a difference.
func send(t testing.TB, h Header, d Difference) []byte {
	t.Helper()
	if d.Old != "" {
		h.Base = &someSnapshot
	}
	var stream bytes.Buffer
	testenv.Must(t, Send(t.Context(), &stream, h, d, nil))
	return stream.Bytes()
}

func apply(t testing.TB, stream []byte, path string) error {
	r, err := NewReader(bytes.NewReader(stream))
	if err != nil {
		return err
	}
	return r.Apply(t.Context(), path, nil)
}

// describe lists all that a copy must keep of a tree, without the code under test.
func describe(t testing.TB, top string) (lines []string) {
	firstNames := map[uint64]string{}
	testenv.Must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		st, name := info.Sys().(*syscall.Stat_t), strings.TrimPrefix(path, top)
		if _, seen := firstNames[st.Ino]; !seen {
			firstNames[st.Ino] = name
		}
		line := fmt.Sprintf("%q %o %d:%d %v =%q", name, st.Mode, st.Uid, st.Gid, st.Mtim, firstNames[st.Ino])
		if target, err := os.Readlink(path); err == nil {
			line += " -> " + target
		} else if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			testenv.Must(t, err)
			line += fmt.Sprintf(" %d bytes, %s", len(data), volume.Digest(8, string(data)))
		}
		value := make([]byte, 16)
		if n, err := unix.Lgetxattr(path, "user.colour", value); err == nil {
			line += " " + string(value[:n])
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// shuffle changes a tree at random. It uses few names, so that they often change their types and share their files.
// Many of its tries fail, as when a name is missing.
func shuffle(random *rand.Rand, top string, times int) {
	pick := func() string {
		path := top
		for range 1 + random.IntN(2) {
			path += "/" + string(rune('a'+random.IntN(3)))
		}
		return path
	}
	for range times {
		path := pick()
		info, _ := os.Lstat(path)
		switch random.IntN(14) {
		case 0, 1, 2, 3:
			if info == nil || info.Mode().IsRegular() {
				scribble(random, path)
			}
		case 4:
			_ = os.Mkdir(path, 0o755)
		case 5, 6, 7:
			_ = os.Link(pick(), path)
		case 8:
			_ = os.Rename(pick(), path)
		case 9:
			_ = os.RemoveAll(path)
		case 10:
			_ = os.Symlink(fmt.Sprint("nowhere", random.IntN(2)), path)
			_ = unix.Mknod(pick(), unix.S_IFSOCK|0o640, 0)
		case 11:
			_ = errors.Join(os.Lchown(path, random.IntN(3), 4), os.Chmod(path, fs.FileMode(0o700|random.IntN(0o100))))
		case 12:
			_ = unix.Lsetxattr(path, "user.colour", fmt.Append(nil, random.IntN(3)), 0)
		case 13:
			_ = errors.Join(unix.Lremovexattr(path, "user.colour"), os.Truncate(path, random.Int64N(50_000)))
		}
	}
}

// scribble writes data or zeros somewhere in a file, or makes a hole there.
func scribble(random *rand.Rand, path string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	offset, data := random.Int64N(40_000), make([]byte, 1+random.IntN(20_000))
	switch random.IntN(5) {
	case 0:
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(len(data)))
	case 1:
		_, _ = file.WriteAt(data, offset)
	default:
		_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32()), byte(random.Uint32())}).Read(data)
		_, _ = file.WriteAt(data, offset)
	}
}

func TestAnyChainOfChangesToATreeGivesTheSameTree(t *testing.T) {
	dir := testenv.Dir(t, "mkfs.xfs", "mkfs.btrfs")
	types := []filesystem.Type{filesystem.Ext4, filesystem.XFS, filesystem.Btrfs}
	for _, each := range types {
		testenv.Filesystem(t, filepath.Join(dir, string(each)), each, 320*volume.MiB)
	}
	for seed := range 27 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		place := func(fsType filesystem.Type, name string) string {
			path := fmt.Sprintf("%s/%s/%s%d", dir, fsType, name, seed)
			testenv.Must(t, os.Mkdir(path, 0o700))
			return path
		}
		from, to := types[seed%3], types[seed/3%3]
		live, received, mirror, base := place(from, "live"), place(to, "received"), place(to, "mirror"), ""
		for round := range 6 {
			shuffle(random, live, 25)
			snapshot := place(from, fmt.Sprint("snapshot", round, "-"))
			testenv.Must(t, exec.CommandContext(t.Context(), "cp", "-aT", "--reflink=auto", live, snapshot).Run())
			wanted := describe(t, snapshot)

			testenv.Must(t, apply(t, send(t, treeHeader(), Difference{New: snapshot, Old: base, Twin: base}), received))
			if diff := cmp.Diff(wanted, describe(t, received)); diff != "" {
				t.Fatalf("seed %d, round %d, a stream from %s to %s:\n%s", seed, round, from, to, diff)
			}

			difference := Difference{New: snapshot, Old: mirror, Twin: base}
			wasSame := cmp.Equal(wanted, describe(t, mirror))
			if err := Verify(t.Context(), difference, nil); wasSame != (err == nil) {
				t.Fatalf("seed %d, round %d: they are the same: %t; Verify says: %v", seed, round, wasSame, err)
			}
			touched, err := Copy(t.Context(), difference, mirror, nil)
			testenv.Must(t, err)
			if diff := cmp.Diff(wanted, describe(t, mirror)); diff != "" {
				t.Fatalf("seed %d, round %d, a copy from %s to %s:\n%s", seed, round, from, to, diff)
			}
			testenv.Must(t, Verify(t.Context(), Difference{New: snapshot, Old: mirror, Only: touched}, nil))
			base = snapshot
		}
	}
}

func TestVerifyReadsBackWhatACopyHasWritten(t *testing.T) {
	dir := t.TempDir()
	for _, side := range []string{"/from/sub", "/to/sub"} {
		testenv.Must(t, os.MkdirAll(dir+side, 0o700))
		testenv.Must(t, os.WriteFile(dir+side+"/file", []byte(side[:3]), 0o600))
	}
	for _, below := range []string{"", "/sub/file"} { // The first is a tree, and the second an image.
		difference := Difference{New: dir + "/from" + below, Old: dir + "/to" + below}
		var err error
		difference.Only, err = Copy(t.Context(), difference, difference.Old, nil)
		testenv.Must(t, err)
		testenv.Must(t, Verify(t.Context(), difference, nil))

		info, err := os.Stat(dir + "/to/sub/file")
		testenv.Must(t, err)
		testenv.Must(t, os.WriteFile(dir+"/to/sub/file", []byte("bad"), 0o600))
		testenv.Must(t, os.Chtimes(dir+"/to/sub/file", time.Time{}, info.ModTime()))
		if err := Verify(t.Context(), difference, nil); !errors.Is(err, ErrDiffers) {
			t.Errorf("a damaged copy of %q gives %v", below, err)
		}
	}
}
