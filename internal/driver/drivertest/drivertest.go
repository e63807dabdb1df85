// Package drivertest is the conformance suite for volume.Driver. It checks the contract on real mounts, and each
// driver's test calls Run.
package drivertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// A Subject is a driver under test.
type Subject struct {
	Driver volume.Driver
	// Spec returns the spec of a new volume, after creating whatever the spec refers to. The suite fills in the ID and
	// the name.
	Spec func(t *testing.T, name string) volume.Spec
	// PerPod is set if pods do not see one another's data.
	PerPod bool
	// MountsNothing is set if Publish makes no mount, so that the manager has to enforce a read-only use.
	MountsNothing bool
}

// Config returns a node configuration in a temporary directory. The test needs the named tools.
func Config(t testing.TB, tools ...string) *config.Config {
	t.Helper()
	dir := testenv.Dir(t, tools...)
	cfg := &config.Config{
		Root:          dir + "/root",
		PluginDir:     dir + "/plugins",
		CollectDir:    dir + "/collect",
		NodeName:      "node1",
		DriverTimeout: time.Minute,
	}
	testenv.Must(t, os.Mkdir(cfg.Root, 0o700))
	testenv.Must(t, cfg.Load())
	return cfg
}

// Run checks a driver against the contract. It calls setup once for each check.
func Run(t *testing.T, setup func(*testing.T, *config.Config) Subject) {
	run(t, setup, map[string]func(*testing.T, *suite){
		"RepeatedCalls": repeatedCalls, "UndoWithoutDo": undoWithoutDo, "DataSurvives": dataSurvives,
		"ReadOnly": readOnly, "TwoPods": twoPods, "Concurrent": concurrent,
	})
}

func run(t *testing.T, setup func(*testing.T, *config.Config) Subject, checks map[string]func(*testing.T, *suite)) {
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			cfg := Config(t)
			check(t, &suite{setup(t, cfg), cfg})
			if left := testenv.Leftovers(cfg.Root); len(left) > 0 {
				t.Errorf("left behind: %q", left)
			}
			if files, _ := filepath.Glob(cfg.Pools[0].Path + "/[^.]*.*"); len(files) > 0 {
				t.Errorf("left in the pool: %q", files)
			}
		})
	}
}

type suite struct {
	Subject
	cfg *config.Config
}

func (s *suite) volume(t *testing.T, name string) *Life {
	spec := s.Spec(t, name)
	spec.ID, spec.Name = volume.ID(name), name
	return NewLife(t, s.cfg, s.Driver, spec)
}

// A Life takes one volume through its life cycle by calling its driver directly, in the manager's order.
type Life struct {
	*volume.Volume
	Plan  volume.Plan
	Notes []string
	// Times is how often each call is made.
	Times int

	t      testing.TB
	driver volume.Driver
	dir    string
}

// NewLife plans a volume.
func NewLife(t testing.TB, cfg *config.Config, driver volume.Driver, spec volume.Spec) *Life {
	t.Helper()
	plan, err := driver.Plan(t.Context(), spec)
	testenv.Must(t, err)
	l := &Life{Plan: plan, Times: 1, t: t, driver: driver, dir: filepath.Join(cfg.Root, "volumes", string(spec.ID))}
	l.Volume = &volume.Volume{Spec: spec, StagePath: l.dir + "/stage", Journal: l}
	testenv.Must(t, os.MkdirAll(l.dir, 0o700))
	return l
}

// Save implements volume.Journal.
func (*Life) Save(volume.DriverState) error { return nil }

// Called implements volume.Journal.
func (*Life) Called(volume.Call) {}

// Note implements volume.Journal.
func (l *Life) Note(_, message string) { l.Notes = append(l.Notes, message) }

// step makes a driver call l.Times times if the plan includes it. D is the interface that has the call.
func step[D any](l *Life, name string, planned bool, f func(context.Context, D) error) {
	l.t.Helper()
	for i := 0; planned && i < l.Times; i++ {
		if d, able := l.driver.(D); !able {
			l.t.Errorf("the plan needs %s, which the driver lacks", name)
		} else if err := f(context.Background(), d); err != nil {
			l.t.Errorf("%s, call %d: %v", name, i+1, err)
		}
	}
}

// Up provisions, attaches and stages.
func (l *Life) Up() {
	l.t.Helper()
	step(l, "provision", l.Plan.Provision, func(ctx context.Context, d volume.Provisioner) error {
		return d.Provision(ctx, l.Volume)
	})
	step(l, "attach", l.Plan.Attach, func(ctx context.Context, d volume.Attacher) error {
		return d.Attach(ctx, l.Volume, volume.Use{})
	})
	step(l, "stage", l.Plan.Stage, func(ctx context.Context, d volume.Stager) error {
		return d.Stage(ctx, l.Volume, volume.Use{})
	})
}

// Down unstages and detaches.
func (l *Life) Down() {
	l.t.Helper()
	step(l, "unstage", l.Plan.Stage, func(ctx context.Context, d volume.Stager) error {
		return d.Unstage(ctx, l.Volume)
	})
	step(l, "detach", l.Plan.Attach, func(ctx context.Context, d volume.Attacher) error {
		return d.Detach(ctx, l.Volume)
	})
}

// End unstages, detaches and deletes the volume.
func (l *Life) End() {
	l.t.Helper()
	l.Down()
	step(l, "delete", l.Plan.Provision, func(ctx context.Context, d volume.Provisioner) error {
		return d.Delete(ctx, l.Volume)
	})
}

func (l *Life) use(pod string) volume.Use {
	return volume.Use{Target: filepath.Join(l.dir, pod), Pod: volume.Pod{Namespace: "default", Name: pod, UID: pod}}
}

// Publish publishes the volume for a pod, and returns the target path.
func (l *Life) Publish(pod string, readOnly bool) string {
	l.t.Helper()
	use := l.use(pod)
	use.ReadOnly = readOnly
	step(l, "publish", true, func(ctx context.Context, d volume.Driver) error { return d.Publish(ctx, l.Volume, use) })
	return use.Target
}

// Unpublish undoes Publish.
func (l *Life) Unpublish(pod string) {
	l.t.Helper()
	step(l, "unpublish", true, func(ctx context.Context, d volume.Driver) error {
		return d.Unpublish(ctx, l.Volume, l.use(pod))
	})
	if err := tree.Remove(context.Background(), l.use(pod).Target); err != nil {
		l.t.Error(err)
	}
}

// write stores text in the volume that is published at target, which is a directory or a raw device.
func (l *Life) write(target, text string) error {
	if !l.Block {
		target += "/file"
	}
	f, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close())
}

func (l *Life) mustWrite(target, text string) {
	l.t.Helper()
	if err := l.write(target, text); err != nil {
		l.t.Error(err)
	}
}

func (l *Life) expect(target, text string) {
	l.t.Helper()
	if !l.Block {
		target += "/file"
	}
	if data, err := os.ReadFile(target); err != nil || !bytes.HasPrefix(data, []byte(text)) {
		l.t.Errorf("%s has %.20q (%v), want %q", target, data, err, text)
	}
}

func repeatedCalls(t *testing.T, s *suite) {
	l := s.volume(t, "repeated")
	l.Times = 3
	l.Up()
	target := l.Publish("a", false)
	l.mustWrite(target, "kept")
	l.Up()
	l.Publish("a", false)
	l.expect(target, "kept")
	if mounts, _ := mount.Under(target); len(mounts) > 1 {
		t.Errorf("mounts are stacked: %q", mounts)
	}
	l.Unpublish("a")
	l.End()
}

func undoWithoutDo(t *testing.T, s *suite) {
	l := s.volume(t, "undone")
	l.Unpublish("a")
	l.End()
	l.Up()
	l.Unpublish("a")
	l.mustWrite(l.Publish("a", false), "still works")
	l.Unpublish("a")
	l.End()
}

func dataSurvives(t *testing.T, s *suite) {
	l := s.volume(t, "survives")
	l.Up()
	l.mustWrite(l.Publish("a", false), "kept")
	l.Unpublish("a")
	l.Down()
	l.Up()
	if target := l.Publish("b", false); !s.PerPod {
		l.expect(target, "kept")
	} else if _, err := os.Stat(target + "/file"); err == nil {
		t.Error("a pod sees the last one's data")
	}
	l.Unpublish("b")
	l.End()
}

func readOnly(t *testing.T, s *suite) {
	l := s.volume(t, "readonly")
	l.Up()
	writer, reader := l.Publish("writer", false), l.Publish("reader", true)
	l.mustWrite(writer, "from the writer")
	if l.write(reader, "from the reader") == nil && !s.MountsNothing {
		t.Error("a read-only use can write")
	}
	l.expect(writer, "from the writer")
	l.Unpublish("writer")
	if !s.PerPod {
		l.expect(reader, "from the writer")
	}
	l.Unpublish("reader")
	l.End()
}

func twoPods(t *testing.T, s *suite) {
	l := s.volume(t, "shared")
	l.Up()
	l.Publish("a", false)
	b := l.Publish("b", false)
	l.mustWrite(b, "of b")
	l.Unpublish("a")
	l.expect(b, "of b")
	l.Unpublish("b")
	l.End()
}

func concurrent(t *testing.T, s *suite) {
	var wg sync.WaitGroup
	for i := range 4 {
		l := s.volume(t, fmt.Sprint("volume", i))
		wg.Go(func() {
			l.Up()
			target := l.Publish("a", false)
			l.mustWrite(target, l.Name)
			l.expect(target, l.Name)
			l.Unpublish("a")
			l.End()
		})
	}
	wg.Wait()
}
