package drivertest

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// RunSnapshots checks a driver against the contract of volume.Snapshotter. It calls setup once for each check.
func RunSnapshots(t *testing.T, setup func(*testing.T, *config.Config) Subject) {
	run(t, setup, map[string]func(*testing.T, *suite){
		"SnapshotsAreIndependent": snapshotsAreIndependent, "Rollback": rollback,
		"SnapshotUndoWithoutDo": snapshotUndoWithoutDo,
	})
}

func (l *Life) snapshotStep(name string, f func(context.Context, volume.Snapshotter) error) {
	l.t.Helper()
	step(l, name, true, f)
}

func (l *Life) beginSnapshot(name string) (*volume.Snapshot, *volume.Capture) {
	l.t.Helper()
	s := &volume.Snapshot{ID: volume.SnapshotIDFor(name), Name: name, Of: l.Spec, Taken: time.Now(), Pool: l.Pool}
	c, err := l.driver.(volume.Snapshotter).BeginSnapshot(l.t.Context(), l.Volume, s, false)
	testenv.Must(l.t, err)
	return s, c
}

// Snapshot takes a snapshot of a volume to which nobody is writing, in the manager's steps.
func (l *Life) Snapshot(name string) *volume.Snapshot {
	l.t.Helper()
	s, c := l.beginSnapshot(name)
	if c.Close != nil {
		defer c.Close()
	}
	var frozen []string
	if c.Freeze != "" {
		frozen = []string{c.Freeze}
	}
	if c.Take != nil {
		_, err := freeze.Freezer{}.During(l.t.Context(), frozen, time.Minute, c.Take)
		testenv.Must(l.t, err)
	}
	if c.Keep != nil {
		testenv.Must(l.t, c.Keep(l.t.Context()))
	}
	return s
}

// DeleteSnapshot undoes Snapshot.
func (l *Life) DeleteSnapshot(s *volume.Snapshot) {
	l.t.Helper()
	l.snapshotStep("delete snapshot", func(ctx context.Context, d volume.Snapshotter) error {
		return d.DeleteSnapshot(ctx, s)
	})
}

// store brings a volume up, and writes to it through a pod that ends.
func (l *Life) store(text string) {
	l.t.Helper()
	l.Up()
	l.mustWrite(l.Publish("writer", false), text)
	l.Unpublish("writer")
}

// expectStored brings a volume up, and reads it through a pod that ends.
func (l *Life) expectStored(text string) {
	l.t.Helper()
	l.Up()
	l.expect(l.Publish("reader", false), text)
	l.Unpublish("reader")
}

// copyOf makes a volume from a snapshot, with its size.
func (s *suite) copyOf(t *testing.T, from *volume.Snapshot, name string) *Life {
	t.Helper()
	l := s.volume(t, name)
	l.Size, l.Source, l.Times = from.Capacity, volume.Source{Snapshot: from.ID}, 2
	l.snapshotStep("provision from a snapshot", func(ctx context.Context, d volume.Snapshotter) error {
		return d.ProvisionFrom(ctx, l.Volume, from)
	})
	return l
}

func snapshotsAreIndependent(t *testing.T, s *suite) {
	source := s.volume(t, "source")
	source.store("first")
	whileUp := source.Snapshot("up")
	source.store("again")
	source.Down()
	whileDown := source.Snapshot("down")
	source.store("later")

	first := s.copyOf(t, whileUp, "first") // It is mounted beside its source.
	first.expectStored("first")
	first.store("other")
	source.expectStored("later")
	source.End()
	first.expectStored("other")
	first.End()

	second := s.copyOf(t, whileUp, "second")
	source.DeleteSnapshot(whileUp)
	second.expectStored("first")
	second.End()

	small := s.volume(t, "small")
	small.Size = whileDown.Capacity / 2
	whileDown.Capacity *= 64 // No rounding up reaches that.
	err := s.Driver.(volume.Snapshotter).ProvisionFrom(t.Context(), small.Volume, whileDown)
	if whileDown.Capacity /= 64; !errors.Is(err, volume.ErrTooSmall) {
		t.Errorf("a smaller copy gives %v", err)
	}
	third := s.copyOf(t, whileDown, "third")
	third.expectStored("again")
	third.End()
	source.DeleteSnapshot(whileDown)
}

func rollback(t *testing.T, s *suite) {
	l := s.volume(t, "rolled")
	l.store("first")
	snapshot := l.Snapshot("first")
	l.Times = 2
	prepare := func(ctx context.Context, d volume.Snapshotter) error {
		return d.PrepareRollback(ctx, l.Volume, snapshot)
	}
	for range 2 { // What is written after a rollback does not reach the snapshot.
		l.store("later")
		l.Down()
		l.snapshotStep("prepare", prepare)
		l.snapshotStep("abort", func(ctx context.Context, d volume.Snapshotter) error {
			return d.AbortRollback(ctx, l.Volume)
		})
		l.expectStored("later")
		blocks := l.blocks()
		l.Down()
		l.snapshotStep("prepare", prepare)
		l.snapshotStep("commit", func(ctx context.Context, d volume.Snapshotter) error {
			return d.CommitRollback(ctx, l.Volume, snapshot.ID)
		})
		l.expectStored("first")
		if after := l.blocks(); after != blocks {
			t.Errorf("it had %d blocks, and has %d", blocks, after)
		}
	}
	l.DeleteSnapshot(snapshot)
	l.expectStored("first")
	l.End()
}

// blocks returns the size of the filesystem of a volume that is up.
func (l *Life) blocks() uint64 {
	var st unix.Statfs_t
	if !l.Block {
		testenv.Must(l.t, unix.Statfs(l.StagePath, &st))
	}
	return st.Blocks
}

func snapshotUndoWithoutDo(t *testing.T, s *suite) {
	l := s.volume(t, "undone")
	l.store("kept")
	l.Times = 2
	l.DeleteSnapshot(&volume.Snapshot{ID: "never-begun", Of: l.Spec, Pool: l.Pool})
	begun, c := l.beginSnapshot("begun")
	if c.Close != nil {
		c.Close()
	}
	l.DeleteSnapshot(begun)
	l.Down()
	l.snapshotStep("abort", func(ctx context.Context, d volume.Snapshotter) error {
		return d.AbortRollback(ctx, l.Volume)
	})
	l.expectStored("kept")
	l.End()
}
