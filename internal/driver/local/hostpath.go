package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// HostPath is the driver of hostPath volumes. It never changes or wipes one.
type HostPath struct {
	device.BindPublisher
	// Hide lists the directories that hold Berth's own mounts. Binding a directory above them copies those mounts, and
	// the copies would keep their volumes busy, so Publish unmounts the copies.
	Hide []string
}

// kinds maps each hostPath type to the kind of file that it demands.
var kinds = map[string]fs.FileMode{
	"Directory": fs.ModeDir, "DirectoryOrCreate": fs.ModeDir, "File": 0, "FileOrCreate": 0,
	"Socket": fs.ModeSocket, "CharDevice": fs.ModeDevice | fs.ModeCharDevice, "BlockDevice": fs.ModeDevice,
}

// Plan implements volume.Driver.
func (HostPath) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	kind := spec.Options["type"]
	if _, ok := kinds[kind]; !ok && kind != "" {
		advice := volume.Suggest(kind, slices.Sorted(maps.Keys(kinds)))
		return volume.Plan{}, volume.Errorf(volume.ErrInvalid, "unknown type %q; %s", kind, advice)
	}
	if err := volume.CheckOptions(spec.Options, volume.OptionPath, "type"); err != nil {
		return volume.Plan{}, err
	}
	if err := checkPath(spec.Options[volume.OptionPath]); err != nil {
		return volume.Plan{}, err
	}
	return volume.Plan{}, rejectBlockMode(spec)
}

func rejectBlockMode(spec volume.Spec) error {
	if spec.Block {
		return volume.Errorf(volume.ErrInvalid, "volumeMode Block needs a local or a bounded volume")
	}
	return nil
}

// Publish implements volume.Driver.
func (h HostPath) Publish(_ context.Context, v *volume.Volume, use volume.Use) error {
	path, kind := v.Options[volume.OptionPath], v.Options["type"]
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case "", "DirectoryOrCreate": // with no type, container runtimes make a directory
			err = os.MkdirAll(path, 0o755)
		case "FileOrCreate":
			err = os.WriteFile(path, nil, 0o644)
		}
		if err != nil {
			return err
		}
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if kind != "" && info.Mode().Type() != kinds[kind] {
		return fmt.Errorf("%s is not of type %s", path, kind)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	err = mount.Ensure(path, use.Target, !use.Writable())
	for _, dir := range h.Hide {
		if below, _ := filepath.Rel(path, dir); err == nil && filepath.IsLocal(below) {
			err = mount.DropBelow(filepath.Join(use.Target, below))
		}
	}
	return err
}
