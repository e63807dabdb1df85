package device

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/tool"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// A disk is a volume whose device is an ordinary file. Probing and formatting it need no privilege. The mount that
// follows always fails, so these tests go by what has become of the file.
type disk struct {
	volume.Volume
	t         *testing.T
	formatter Formatter
	use       volume.Use
	saved     []volume.Content
	saveError error
}

const diskSize = 8 * volume.MiB

func newDisk(t *testing.T) *disk {
	for _, name := range []string{"blkid", "mkfs.ext4", "mkswap"} {
		_, err := tool.Find(name)
		testenv.Missing(t, err)
	}
	d := &disk{t: t, formatter: NewFormatter(t.TempDir())}
	d.Name, d.Driver, d.Device, d.Journal = "data", "example/array", filepath.Join(t.TempDir(), "device"), d
	testenv.Must(t, os.WriteFile(d.Device, make([]byte, diskSize), 0o600))
	return d
}

func (d *disk) Called(volume.Call) {}

func (d *disk) Note(_, _ string) {}

func (d *disk) Save(state volume.DriverState) error {
	d.saved = append(d.saved, state.Content)
	return d.saveError
}

func (d *disk) contents() []byte {
	data, err := os.ReadFile(d.Device)
	testenv.Must(d.t, err)
	return data
}

func (d *disk) scribble(offset int64) {
	data := d.contents()
	copy(data[offset:], "data")
	testenv.Must(d.t, os.WriteFile(d.Device, data, 0o600))
}

func (d *disk) makeExt4() {
	testenv.Must(d.t, filesystem.Format(d.t.Context(), filesystem.Ext4, d.Device))
}

func (d *disk) makeSwap() {
	_, err := tool.Run(d.t.Context(), "mkswap", d.Device)
	testenv.Must(d.t, err)
}

func (d *disk) mount() error {
	return d.formatter.Mount(d.t.Context(), &d.Volume, filepath.Join(d.t.TempDir(), "mount"), d.use)
}

func (d *disk) expectFormatted() {
	d.t.Helper()
	outcome := d.mount()
	found, err := block.Probe(d.t.Context(), d.Device)
	testenv.Must(d.t, err)
	if found.Type != "ext4" {
		d.t.Fatalf("the device holds %q after: %v", found.Type, outcome)
	}
	if len(d.saved) == 0 || d.saved[0] != volume.ContentNew {
		d.t.Errorf("the journal got %q, and so lacks that the volume is new", d.saved)
	}
}

// expectUntouched returns the error of a mount that must not change the device.
func (d *disk) expectUntouched() string {
	d.t.Helper()
	before := d.contents()
	err := d.mount()
	if err == nil || !bytes.Equal(before, d.contents()) {
		d.t.Fatalf("the device was changed or mounted; the error is %v", err)
	}
	return err.Error()
}

func TestWhatCannotHoldDataIsFormatted(t *testing.T) {
	for name, setUp := range map[string]func(*disk){
		"blank":                           func(*disk) {},
		"not blank, but on record as new": func(d *disk) { d.scribble(0); d.Content = volume.ContentNew },
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			setUp(d)
			d.expectFormatted()
		})
	}
}

func TestWhatMayHoldDataIsNotFormatted(t *testing.T) {
	for _, c := range []struct {
		name    string
		setUp   func(*disk)
		refusal string
	}{
		{"data at the start", func(d *disk) { d.scribble(0) }, "is not blank"},
		{"data at the end", func(d *disk) { d.scribble(diskSize - 4) }, "is not blank"},
		{"blank, but used before", func(d *disk) { d.Content = volume.ContentUsed }, "has been used before"},
		{"another filesystem", func(d *disk) { d.makeExt4(); d.FSType = "xfs" }, "holds ext4, not xfs"},
		{"new, but with a signature", func(d *disk) { d.makeSwap(); d.Content = volume.ContentNew }, "holds swap"},
		{"read-only", func(d *disk) { d.ReadOnly = true }, "read-only volume is never formatted"},
		{"staged read-only", func(d *disk) { d.StagedReadOnly = true }, "read-only volume is never formatted"},
		{"a legacy driver", func(d *disk) { d.Convention = volume.Legacy }, "legacy driver"},
		{"several writers", func(d *disk) { d.use.MultiNodeWriters = true }, "two nodes that mount one device"},
		{"the journal fails", func(d *disk) { d.saveError = errors.New("no space") }, "no space"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDisk(t)
			c.setUp(d)
			if got := d.expectUntouched(); !strings.Contains(got, c.refusal) {
				t.Errorf("got %q, want %q in it", got, c.refusal)
			}
		})
	}
}

func TestAFilesystemThatFitsGoesStraightToTheMount(t *testing.T) {
	for _, fsType := range []string{"", "ext4", "ext3"} {
		d := newDisk(t)
		d.makeExt4()
		d.FSType, d.Content = fsType, volume.ContentNew
		if got := d.expectUntouched(); strings.Contains(got, "format") {
			t.Errorf("with fsType %q, formatting was considered: %s", fsType, got)
		}
	}
}

// grant gives the permission that the refusal of a mount names.
func (d *disk) grant() {
	d.t.Helper()
	refusal := d.expectUntouched()
	match := regexp.MustCompile(`format-once (\w+)`).FindStringSubmatch(refusal)
	if match == nil {
		d.t.Fatalf("the refusal names no token: %s", refusal)
	}
	testenv.Must(d.t, d.formatter.Grant(match[1]))
}

func TestAGrantAllowsOneFormatting(t *testing.T) {
	d := newDisk(t)
	d.scribble(0)
	original := d.contents()
	d.grant()
	d.expectFormatted()

	testenv.Must(t, os.WriteFile(d.Device, original, 0o600))
	d.Content = volume.ContentUnknown
	d.expectUntouched()
}

func TestAGrantFitsNothingElse(t *testing.T) {
	for name, change := range map[string]func(*disk){
		"other contents": func(d *disk) { d.scribble(100) },
		"another volume": func(d *disk) { d.Name = "other" },
		"another drive":  func(d *disk) { d.DriveID = "wwid:2" },
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			d.scribble(0)
			d.grant()
			change(d)
			d.expectUntouched()
		})
	}
}

func TestOnlyATokenCanBeGranted(t *testing.T) {
	if err := NewFormatter(t.TempDir()).Grant("../berth.db"); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
