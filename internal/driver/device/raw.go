package device

import (
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// StageRaw shows the volume's device node at its stage path.
func StageRaw(v *volume.Volume) error {
	v.Content = volume.ContentUsed
	if err := v.Journal.Save(v.Facts); err != nil {
		return err
	}
	return mount.Ensure(v.Device, v.StagePath, false)
}

// publishView hands over a device that cannot be written to. A read-only mount
// of a device node would not do, so the view is a read-only loop device on top.
func publishView(v *volume.Volume, target string) error {
	view, err := loop.Open(v.StagePath, "", loop.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer view.Close()
	return mount.Ensure(view.Path(), target, true)
}

// Unstage removes the stage path of a volume, raw or not.
func Unstage(_ context.Context, v *volume.Volume) error {
	if v.Block && block.Is(v.StagePath) {
		if err := loop.Release(v.StagePath, ""); err != nil {
			return err
		}
	}
	return mount.Remove(v.StagePath)
}

// refreshView lets a read-only view see that its device has grown.
func refreshView(v *volume.Volume) error {
	view, err := loop.Find(v.StagePath, "")
	if errors.Is(err, loop.ErrNotAttached) {
		return nil
	} else if err != nil {
		return err
	}
	defer view.Close()
	return view.Refresh()
}
