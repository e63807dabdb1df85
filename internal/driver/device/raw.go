package device

import (
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// StageRaw bind-mounts the volume's device node at its stage path. It first records the device as used, because a pod
// may write anything to it.
func StageRaw(v *volume.Volume) error {
	v.Content = volume.ContentUsed
	if err := v.Journal.Save(v.DriverState); err != nil {
		return err
	}
	return mount.Ensure(v.Device, v.StagePath, false)
}

// publishReadOnlyLoop publishes a raw volume through a read-only loop device on top of the real device. A read-only
// bind mount would not be enough, because it does not stop writes to a device node.
func publishReadOnlyLoop(v *volume.Volume, target string) error {
	readOnly, err := loop.Open(v.StagePath, "", loop.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer readOnly.Close()
	return mount.Ensure(readOnly.Path(), target, true)
}

// Unstage unmounts and removes the stage path. For a raw volume it first releases the read-only loop device, if any.
func Unstage(_ context.Context, v *volume.Volume) error {
	if v.Block && block.Is(v.StagePath) {
		if err := loop.Release(v.StagePath, ""); err != nil {
			return err
		}
	}
	return mount.Remove(v.StagePath)
}

// refreshReadOnlyLoop resizes a raw volume's read-only loop device, if any, after the device beneath has grown.
func refreshReadOnlyLoop(v *volume.Volume) error {
	readOnly, err := loop.Find(v.StagePath, "")
	if errors.Is(err, loop.ErrNotAttached) {
		return nil
	} else if err != nil {
		return err
	}
	defer readOnly.Close()
	return readOnly.Refresh()
}
