package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// piped returns what write writes, as it does so. The test waits for write at its end.
func piped(t *testing.T, write func(io.Writer) error) io.Reader {
	reader, writer := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		writer.CloseWithError(write(writer))
	}()
	t.Cleanup(func() {
		_ = reader.Close()
		<-ended
	})
	return reader
}

func summaryOf(t *testing.T, path string, only *Touched) io.Reader {
	return piped(t, func(w io.Writer) error { return Summarize(t.Context(), w, path, only) })
}

// update makes one copy equal to another as two machines do, all at the same time. It returns the bytes of data sent.
func update(t *testing.T, h Header, from, to string) (touched *Touched, sent int64) {
	t.Helper()
	difference := Difference{New: from, Summary: summaryOf(t, to, nil)}
	r, err := NewReader(piped(t, func(w io.Writer) error { return Send(t.Context(), w, h, difference, nil) }))
	testenv.Must(t, err)
	testenv.Must(t, r.Apply(t.Context(), to, func(done, _ int64) error {
		sent += done
		return nil
	}))
	return r.Touched, sent
}

func TestATreeFollowsAnotherThroughItsSummaries(t *testing.T) {
	dir := testenv.Dir(t)
	for seed := range 40 {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		live, mirror := fmt.Sprint(dir, "/live", seed), fmt.Sprint(dir, "/mirror", seed)
		testenv.Must(t, errors.Join(os.Mkdir(live, 0o700), os.Mkdir(mirror, 0o700)))
		for round := range 6 {
			shuffle(random, live, 25)
			shuffle(random, mirror, 5*(round%2)) // An interrupted copy may have left anything.
			wanted := describe(t, live)
			err := Verify(t.Context(), Difference{New: live, Summary: summaryOf(t, mirror, nil)}, nil)
			if wasSame := cmp.Equal(wanted, describe(t, mirror)); wasSame != (err == nil) {
				t.Fatalf("seed %d, round %d: they are the same: %t; Verify says: %v", seed, round, wasSame, err)
			}
			touched, _ := update(t, treeHeader(), live, mirror)
			if diff := cmp.Diff(wanted, describe(t, mirror)); diff != "" {
				t.Fatalf("seed %d, round %d:\n%s", seed, round, diff)
			}
			testenv.Must(t, Verify(t.Context(), Difference{New: live, Summary: summaryOf(t, mirror, touched)}, nil))
		}
	}
}

func TestOnlyTheChunksThatAnImageLacksAreSent(t *testing.T) {
	const size = 1502*volume.MiB + 100
	dir := t.TempDir()
	shell(
		t,
		dir,
		`for at in 0 511 1500; do dd if=/dev/urandom of=new bs=1M seek=$at count=2; done; head -c 100 new >>new
		cp new old
		dd if=/dev/urandom of=new bs=4K seek=131071 count=2 conv=notrunc; fallocate -p -o 1500M -l 64K new
		dd if=/dev/urandom of=new bs=4K seek=200000 count=1 conv=notrunc
		dd if=/dev/urandom of=old bs=4K seek=300000 count=1 conv=notrunc`,
	)
	touched, sent := update(t, imageHeader(Raw, size), dir+"/new", dir+"/old")
	if sent != 2*chunkSize+blockSize {
		t.Errorf("two changed chunks and one new block take %d bytes", sent)
	}
	testenv.Must(t, Verify(t.Context(), Difference{New: dir + "/new", Old: dir + "/old"}, nil))

	readBack := func() error {
		return Verify(t.Context(), Difference{New: dir + "/new", Summary: summaryOf(t, dir+"/old", touched)}, nil)
	}
	testenv.Must(t, readBack())
	shell(t, dir, "fallocate -p -o $((200000 * 4096)) -l 4K old")
	if err := readBack(); !errors.Is(err, ErrDiffers) {
		t.Errorf("a write that was lost gives %v", err)
	}
}

func TestASummaryThatIsCutShortProvesNothing(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir -p top/sub; head -c 200K /dev/urandom >top/sub/file; ln -s sub top/link")
	for _, path := range []string{dir + "/top", dir + "/top/sub/file"} {
		var summary bytes.Buffer
		testenv.Must(t, Summarize(t.Context(), &summary, path, nil))
		for length := range summary.Len() + 1 {
			err := Verify(t.Context(), Difference{New: path, Summary: bytes.NewReader(summary.Bytes()[:length])}, nil)
			if (err == nil) != (length == summary.Len()) {
				t.Fatalf("%d of the %d bytes of the summary of %s give %v", length, summary.Len(), path, err)
			}
		}
	}
}
