package node_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// usedImage makes a volume in the default pool that a pod has had.
func usedImage(t *testing.T, m *node.Manager, dir string) (volume.Spec, volume.Use) {
	spec := volume.Spec{ID: "db", Name: "db", Driver: volume.Bounded, Dynamic: true, Size: 16 * volume.MiB}
	use := volume.Use{Target: dir + "/target", Owner: volume.OwnerApply}
	testenv.Must(t, m.Publish(t.Context(), spec, use))
	testenv.Must(t, m.Unpublish(t.Context(), use.Target, use.Owner))
	return spec, use
}

func deleteWith(t *testing.T, m *node.Manager, id volume.ID, wipe node.Wipe) error {
	return m.Delete(t.Context(), node.ByID(id), node.DeleteOptions{Wipe: wipe})
}

func TestAVolumeIsMountedDuringAnOperation(t *testing.T) {
	m, dir := open(t)
	spec, use := usedImage(t, m, dir)
	reading := operation.Kind{Name: "backup", Limit: 1}
	testenv.Must(t, m.Operations.Run(t.Context(), reading, spec.ID, func(context.Context, *operation.Operation) error {
		testenv.Must(t, m.Publish(t.Context(), spec, use))
		testenv.Must(t, os.WriteFile(use.Target+"/file", nil, 0o600))
		return m.Unpublish(t.Context(), use.Target, use.Owner)
	}))
}

func TestAWipeKeepsMountsAwayWithoutTheVolumesLock(t *testing.T) {
	m, dir := open(t)
	spec, use := usedImage(t, m, dir)
	testenv.Must(t, deleteWith(t, m, spec.ID, func(ctx context.Context, op *operation.Operation, _ string) error {
		if m.Store.Locked(store.VolumeLock, string(spec.ID)) || !m.Inspect.Busy(spec.ID) {
			t.Error("the wipe holds the volume's lock, or the volume does not count as busy")
		}
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		if err := m.Publish(ctx, spec, use); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a mount did not wait for the wipe: %v", err)
		}
		testenv.Must(t, op.Begin("zero", 500, 999))
		record, err := m.Store.Volume(spec.ID)
		testenv.Must(t, err)
		if _, waits := m.Inspect.Status(record, nil); !strings.Contains(waits, "its wipe (zero) is 50% done") {
			t.Errorf("it waits for %q", waits)
		}
		return nil
	}))
	if _, err := m.Store.Volume(spec.ID); !errors.Is(err, volume.ErrNotFound) {
		t.Errorf("the volume is still on record (%v)", err)
	}
}

func TestAWipeResumesOnlyIfTheVolumeWasNotUsedSince(t *testing.T) {
	m, dir := open(t)
	spec, use := usedImage(t, m, dir)
	interrupted := errors.New("interrupted")
	wipeFrom := func(want int64) {
		t.Helper()
		err := deleteWith(t, m, spec.ID, func(_ context.Context, op *operation.Operation, _ string) error {
			if op.LastCheckpoint() != want {
				t.Errorf("the wipe begins at %d, not at %d", op.LastCheckpoint(), want)
			}
			return errors.Join(op.Checkpoint(4096, spec.Size), interrupted)
		})
		if !errors.Is(err, interrupted) {
			t.Fatalf("got %v", err)
		}
	}
	wipeFrom(0)
	wipeFrom(4096)
	testenv.Must(t, m.Publish(t.Context(), spec, use))
	testenv.Must(t, m.Unpublish(t.Context(), use.Target, use.Owner))
	wipeFrom(0)

	testenv.Must(t, deleteWith(t, m, spec.ID, nil))
	if _, err := m.Store.Operation(spec.ID); !errors.Is(err, volume.ErrNotFound) {
		t.Errorf("the checkpoint has outlived its volume (%v)", err)
	}
}
