package extent

import (
	"bytes"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

const blockSize, blocks = 4096, 2048

// change overwrites, discards or reserves random parts of a file, as a loop device does.
func change(t *testing.T, random *mathrand.Rand, file *os.File, times int) {
	for range times {
		at := random.Int64N(blocks)
		offset, length := at*blockSize, min(1+random.Int64N(1<<random.IntN(7)), blocks-at)*blockSize
		var err error
		switch random.IntN(8) {
		case 0:
			err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
		case 1:
			err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_ZERO_RANGE, offset, length)
		case 2:
			err = file.Sync()
		default:
			data := make([]byte, length)
			rand.Read(data)
			_, err = file.WriteAt(data, offset)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func newFile(t *testing.T, path string) *os.File {
	file, err := os.Create(path)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, file.Close()) })
	filesystem.OverwriteInPlace(file)
	testenv.Must(t, file.Truncate(blocks*blockSize))
	return file
}

func contents(t *testing.T, file *os.File) []byte {
	data, err := os.ReadFile(file.Name())
	testenv.Must(t, err)
	return data
}

// The source is changed before the first passes, during them and after them. Each snapshot must equal a byte copy that
// is made at its last pass, and must stay so while the source is changed further.
func TestSnapshotsInTwoPassesEqualAByteCopy(t *testing.T) {
	for _, fsType := range []filesystem.Type{filesystem.XFS, filesystem.Btrfs} {
		dir := testenv.Dir(t, "mkfs."+string(fsType)) + "/pool"
		testenv.Filesystem(t, dir, fsType, 2<<30)
		for seed := range uint64(8) {
			t.Run(fmt.Sprint(fsType, "/seed=", seed), func(t *testing.T) {
				random, name := mathrand.New(mathrand.NewPCG(seed, 0)), fmt.Sprint(dir, "/", seed)
				source, want := newFile(t, name), map[*os.File][]byte{}
				if seed%2 == 0 {
					testenv.Must(t, unix.Fallocate(int(source.Fd()), 0, 0, blocks*blockSize))
				}
				for i := range 3 {
					change(t, random, source, random.IntN(600))
					snapshot := newFile(t, fmt.Sprint(name, "@", i))
					follower := Follow(source, snapshot)
					var writer sync.WaitGroup
					writer.Go(func() { change(t, random, source, random.IntN(300)) })
					testenv.Must(t, follower.CatchUp(t.Context()))
					writer.Wait()
					change(t, random, source, random.IntN(40))
					finish := follower.Finish
					if i == 1 {
						finish = follower.FinishAtOnce
					}
					testenv.Must(t, finish(t.Context()))

					sparse := newFile(t, fmt.Sprint(name, "-copy", i))
					testenv.Must(t, CopyData(t.Context(), source, sparse))
					want[snapshot] = contents(t, source)
					want[sparse] = want[snapshot]
				}
				change(t, random, source, 100)
				for file, data := range want {
					if !bytes.Equal(contents(t, file), data) {
						t.Errorf("%s differs from the byte copy", file.Name())
					}
				}
			})
		}
	}
}

func TestDifferences(t *testing.T) {
	at := func(offset, length, physical int64, flags uint32) Extent {
		return Extent{Range{offset, length}, physical, flags}
	}
	const delayed = 0x4
	for name, c := range map[string]struct {
		a, b Map
		want []Range
	}{
		"the same blocks, cut differently": {Map{at(0, 8, 100, 0)}, Map{at(0, 4, 100, 0), at(4, 4, 104, 0)}, nil},
		"reserved space and a hole":        {Map{at(0, 8, 100, flagUnwritten)}, nil, nil},
		"an overwritten part":              {Map{at(0, 4, 100, 0), at(4, 4, 7, 0)}, Map{at(0, 8, 100, 0)}, []Range{{4, 4}}},
		"a discarded part":                 {Map{at(4, 4, 104, 0)}, Map{at(0, 8, 100, 0)}, []Range{{0, 4}}},
		"blocks that have no place yet":    {Map{at(0, 8, 0, delayed)}, Map{at(0, 8, 0, delayed)}, []Range{{0, 8}}},
	} {
		if got := Differences(c.a, c.b); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
