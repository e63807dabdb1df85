package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/volume"
)

// GrowDevice implements volume.Grower.
func (d *Driver) GrowDevice(ctx context.Context, v *volume.Volume, size int64) error {
	e, r, err := d.find(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	r.Capacity = max(r.Capacity, grownCapacity(r.FSType, size))
	if err := e.Pool.Extend(ctx, e.Image(), lengthOf(r), r.Thin); err != nil {
		return err
	}
	if err := durable.Sync(e.Image()); err != nil {
		return err
	}
	return e.WriteRecord(r)
}

// GrowFilesystem implements volume.Grower.
func (d *Driver) GrowFilesystem(ctx context.Context, v *volume.Volume, target string, size int64) error {
	e, r, err := d.find(v)
	if err != nil {
		return err
	}
	top, err := refresh(ctx, e.Image(), v.Device)
	if err != nil {
		return err
	}
	v.Device = top
	if err := device.Grow(v, target, imageSize(r.FSType, max(size, r.Capacity))); err != nil {
		return err
	}
	v.Capacity = r.Capacity
	if r.Capacity > size && r.Capacity == grownCapacity(r.FSType, size) {
		v.Journal.Note("RoundedUp", fmt.Sprintf("it has grown to %s, the least that %s allows",
			volume.FormatSize(r.Capacity), cmp.Or(string(r.FSType), "a block device")))
	}
	return nil
}

// refresh makes an image's loop device, and its mapping if it has one, as large as the image is now. It returns the
// topmost of them. Hint is the volume's last device.
func refresh(ctx context.Context, image, hint string) (top string, err error) {
	dev, err := loop.Find(image, crypt.Beneath(hint))
	if err != nil {
		return "", err
	}
	defer dev.Close()
	if err := dev.Refresh(); err != nil {
		return "", err
	}
	m, found, err := crypt.MappingOf(image)
	if !found {
		return dev.Path(), err
	}
	if err := m.Refresh(ctx); err != nil {
		return "", err
	}
	return m.Path()
}

// GrowUnmounted implements volume.Grower.
func (d *Driver) GrowUnmounted(ctx context.Context, v *volume.Volume) error {
	e, r, err := d.find(v)
	if err != nil || r.Spec.Encrypted() { // An encrypted filesystem grows while it is staged, when its key is at hand.
		return err
	}
	// Resize through a loop device. Given the file itself, resize2fs would punch holes in it, and nothing would stop
	// the image from being mounted in mid-resize if Berth died.
	dev, err := loop.Open(e.Image(), v.Device, loopOptions(r))
	if err != nil {
		return err
	}
	err = dev.Refresh()
	if err == nil {
		err = filesystem.GrowUnmounted(ctx, dev.Path())
	}
	dev.Close()
	return errors.Join(err, loop.Release(e.Image(), dev.Path()))
}
