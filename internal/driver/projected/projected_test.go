package projected

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// The suite in drivertest writes through a volume, which these never allow. So their contract is checked here.

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

func filesOf(text string, names ...string) *volume.Projection {
	p := &volume.Projection{Files: map[string]volume.File{}}
	for _, name := range names {
		p.Files[name] = volume.File{Data: []byte(text), Mode: 0o644}
	}
	return p
}

// published makes each call twice, and undoes before it has done anything.
func published(t *testing.T, p *volume.Projection) volume.Use {
	use := volume.Use{Target: testenv.Dir(t) + "/target", Projection: p}
	unpublish := func() { testenv.Must(t, Driver{}.Unpublish(t.Context(), nil, use)) }
	unpublish()
	t.Cleanup(unpublish)
	for range 2 {
		testenv.Must(t, Driver{}.Publish(t.Context(), nil, use))
	}
	if mounts, err := mount.Under(use.Target); len(mounts) != 1 {
		t.Fatalf("got the mounts %q, %v", mounts, err)
	}
	return use
}

func TestAReaderNeverSeesHalfOfAnUpdate(t *testing.T) {
	use := published(t, filesOf("000", "a", "dir/b"))
	target, updated := use.Target, make(chan error, 1)
	go func() {
		var err error
		for i := 1; i <= 50 && err == nil; i++ {
			use.Projection = filesOf(fmt.Sprintf("%03d", i), "a", "dir/b")
			_, err = Driver{}.Update(t.Context(), use)
		}
		updated <- err
	}()
	last := "000"
	for ended := false; !ended; {
		ended = len(updated) > 0
		for _, name := range []string{"a", "dir/b"} {
			before, _ := os.Readlink(filepath.Join(target, currentLink)) // If it is missing, so is the file.
			data, err := os.ReadFile(filepath.Join(target, name))
			after, _ := os.Readlink(filepath.Join(target, currentLink))
			if errors.Is(err, fs.ErrNotExist) && before != "" && after != "" && before != after {
				continue // The version went while its path was being resolved.
			}
			if err != nil || string(data) < last {
				t.Fatalf("after %q, %s has %q, %v; the updates ended with %v", last, name, data, err, <-updated)
			}
			last = string(data)
		}
	}
	if err := <-updated; err != nil || last != "050" {
		t.Errorf("the last version is %q, %v", last, err)
	}
	if os.WriteFile(target+"/a", nil, 0o600) == nil {
		t.Error("an update has left the volume writable")
	}
}

func TestUpdateReportsEachKindOfChangeOnce(t *testing.T) {
	use := published(t, filesOf("x", "a"))
	for _, next := range []map[string]volume.File{
		{"a": {Mode: 0o644}}, {"a": {Mode: 0o600}}, {"a": {Mode: 0o600, User: 5}}, {"a/b": {}}, {"c": {}}, {},
	} {
		use.Projection = &volume.Projection{Files: next}
		for _, want := range []bool{true, false} {
			if changed, err := (Driver{}).Update(t.Context(), use); changed != want || err != nil {
				t.Errorf("%v: got %v, %v, want %v", next, changed, err, want)
			}
		}
	}
	if entries, err := os.ReadDir(use.Target); len(entries) != 2 {
		t.Errorf("an empty volume has %v, %v", entries, err)
	}
}

func TestItCannotBeAskedForByName(t *testing.T) {
	_, errPersistent := Driver{}.Plan(t.Context(), volume.Spec{})
	errInline := Driver{}.Publish(t.Context(), nil, volume.Use{Secrets: volume.Secrets{"key": nil}})
	if !errors.Is(errPersistent, volume.ErrInvalid) || !errors.Is(errInline, volume.ErrInvalid) {
		t.Errorf("got %v and %v", errPersistent, errInline)
	}
}
