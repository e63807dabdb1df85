package disks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

func keeper(t *testing.T) (k Keeper, dir string) {
	cfg := drivertest.Config(t)
	s, err := store.Open(t.Context(), cfg.Root)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return Keeper{cfg, s}, filepath.Dir(cfg.Root)
}

// wipe runs a wipe as an operation, whose progress goes to the observer.
func wipe(ctx context.Context, k Keeper, w Wipe, observer func(done, total int64)) error {
	work := func(ctx context.Context, op *operation.Operation) error {
		op.Observer = observer
		return k.Wipe(ctx, op, w)
	}
	return operation.Runner{Store: k.Store}.Run(ctx, operation.Wipe, volume.IDFor(w.PV), work)
}

// CheckWipeable only looks, so it may be asked about the machine's own directories.
func TestGuard(t *testing.T) {
	k, dir := keeper(t)
	testenv.Must(t, os.MkdirAll(dir+"/data/sub", 0o755))
	testenv.Must(t, os.Mkdir(dir+"/data2", 0o755))
	testenv.Must(t, os.Symlink("/etc", dir+"/link"))
	others := map[string]string{"other": dir + "/data"}
	for _, path := range []string{
		"/", "/etc/", "/usr", "/var/lib", "/tmp", "/usr/share/doc",
		dir, dir + "/link", k.Config.Root + "/locks", dir + "/data", dir + "/data/sub",
	} {
		if err := k.CheckWipeable(path, others); !errors.Is(err, volume.ErrRefused) {
			t.Errorf("%s: %v", path, err)
		}
	}
	testenv.Must(t, k.CheckWipeable(dir+"/data2", others))
}

func TestWhereAnInterruptedWipeGoesOn(t *testing.T) {
	const size = checkpointSize + 2*chunkSize
	nothing := func(Keeper, string) error { return nil }
	for _, test := range []struct {
		name string
		// meanwhile happens between the interruption and the next wipe.
		meanwhile func(k Keeper, device string) error
		// requester asks for the next wipe. The interrupted one was asked for by "first".
		requester string
		want      int64
	}{
		{"at its checkpoint", nothing, "first", checkpointSize},
		{"at the start, if it was given up", Keeper.AbandonWipe, "first", 0},
		{"at the start, if the first release has begun it again", func(k Keeper, device string) error {
			return k.Store.PutDisk(&store.Disk{Key: keyOf(device), PV: "pv", Wiping: "zero"})
		}, "first", 0},
		{"at the start, if it has been asked for anew", nothing, "second", 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			k, dir := keeper(t)
			device := testenv.Disk(t, dir+"/disk", size)
			f, err := os.OpenFile(device, os.O_RDWR, 0)
			testenv.Must(t, err)
			defer f.Close()
			secret, spots := []byte("secret"), []int64{5 * volume.MiB, size - 5*volume.MiB}
			for _, at := range spots {
				_, err = f.WriteAt(secret, at)
				testenv.Must(t, err)
			}
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			w := Wipe{Path: device, PV: "pv", Requester: "first"}
			stopAtCheckpoint := func(done, _ int64) {
				if done == checkpointSize {
					stop()
				}
			}
			if wipe(ctx, k, w, stopAtCheckpoint) == nil || k.MarkUsed(device, "next") == nil {
				t.Fatal("a half-wiped drive was handed out")
			}
			testenv.Must(t, test.meanwhile(k, device))
			w.Requester = test.requester
			var first int64
			testenv.Must(t, wipe(t.Context(), k, w, func(done, _ int64) { first = cmp.Or(first, done) }))
			if first != test.want+chunkSize {
				t.Errorf("it went on at %d, not at %d", first-chunkSize, test.want)
			}
			for _, at := range spots {
				if _, err := f.ReadAt(secret, at); err != nil || !block.Zero(secret) {
					t.Errorf("%q is left at %d (%v)", secret, at, err)
				}
			}
			testenv.Must(t, k.MarkUsed(device, "next"))
		})
	}
}

func TestDriveInUseIsNotWiped(t *testing.T) {
	k, dir := keeper(t)
	testenv.Filesystem(t, dir+"/fs", "ext4", 16*volume.MiB)
	device, err := loop.Find(dir+"/fs.disk", "")
	testenv.Must(t, err)
	defer device.Close()
	if err := wipe(t.Context(), k, Wipe{Path: device.Path()}, nil); !errors.Is(err, unix.EBUSY) {
		t.Errorf("got %v", err)
	}
}

func TestShreddingOverwritesFilesButNothingOutside(t *testing.T) {
	k, dir := keeper(t)
	testenv.Must(t, os.Mkdir(dir+"/v", 0o755))
	secret := []byte("a long and secret text")
	for _, name := range []string{"/outside", "/v/own"} {
		testenv.Must(t, os.WriteFile(dir+name, secret, 0o600))
	}
	testenv.Must(t, errors.Join(os.Link(dir+"/outside", dir+"/v/hard"), os.Symlink(dir+"/outside", dir+"/v/soft")))
	own, err := os.Open(dir + "/v/own")
	testenv.Must(t, err)
	defer own.Close()
	testenv.Must(t, wipe(t.Context(), k, Wipe{Path: dir + "/v", Method: volume.WipeShred}, nil))
	left, _ := io.ReadAll(own)
	outside, _ := os.ReadFile(dir + "/outside")
	entries, err := os.ReadDir(dir + "/v")
	if err != nil || len(entries) > 0 || bytes.Equal(left, secret) || !bytes.Equal(outside, secret) {
		t.Errorf("entries %v (%v), own %q, outside %q", entries, err, left, outside)
	}
}
