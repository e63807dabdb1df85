package flex

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// Provision implements volume.Provisioner.
func (d *Driver) Provision(ctx context.Context, v *volume.Volume) error {
	size := sizeFor(v)
	r := d.call(ctx, v, nil, "provision", optionsOf(v, false).String(), v.Name, decimal(size))
	return acceptProvisioned(v, r, size)
}

// sizeFor returns the size that a new volume is given.
func sizeFor(v *volume.Volume) int64 { return max(v.Size, filesystem.Type(v.FSType).MinSize()) }

// acceptProvisioned takes over the answer to a call that makes a volume.
func acceptProvisioned(v *volume.Volume, r Result, size int64) error {
	if r.Status != Success {
		return r.Err()
	}
	v.Capacity, v.VolumeContext = size, map[string]string{}
	device.NoteRounding(v, filesystem.Type(v.FSType), v.Size)
	if v.Content == volume.ContentUnknown {
		v.Content = volume.ContentNew
	}
	for key, value := range r.Reply.Options {
		if !Reserved(key) {
			v.VolumeContext[key] = string(value)
		}
	}
	return nil
}

// Delete implements volume.Provisioner.
func (d *Driver) Delete(ctx context.Context, v *volume.Volume) error {
	return succeeded(d.call(ctx, v, nil, "delete", optionsOf(v, false).String(), v.Name))
}

// GrowDevice implements volume.Grower.
func (d *Driver) GrowDevice(ctx context.Context, v *volume.Volume, size int64) error {
	opts := optionsOf(v, false).String()
	r := d.call(ctx, v, nil, "expandvolume", opts, v.StagePath, decimal(size), decimal(v.Capacity))
	if r.Status != Success && !r.Skipped() {
		return r.Err()
	}
	v.GrowthSkipped = r.Skipped()
	return nil
}

// GrowFilesystem implements volume.Grower.
func (d *Driver) GrowFilesystem(ctx context.Context, v *volume.Volume, target string, size int64) error {
	if err := checkDrive(v); err != nil {
		return err
	}
	hasDevice, answered := block.Is(v.Device), !v.GrowthSkipped
	if d.RequiresFSResize {
		opts := optionsOf(v, false).String()
		r := d.call(ctx, v, nil, "expandfs", opts, v.Device, target, decimal(size), decimal(v.Capacity))
		if r.Skipped() && hasDevice {
			return d.growOnDevice(v, target, size)
		} else if r.Status != Success && !r.Skipped() {
			return r.Err()
		}
		answered = answered || r.Status == Success
	}
	if !hasDevice && !answered {
		return d.checkMountedSize(target, size)
	} else if !hasDevice {
		return nil // There is no device to measure, so the driver's answer has to be trusted.
	}
	if err := device.Measure(v.Device, size); err != nil || !mountedFrom(v.Device, target) {
		return err
	}
	if err := filesystem.Fills(target, v.Device); err != nil && !errors.Is(err, filesystem.ErrUnknownType) {
		return fmt.Errorf("driver %s reported success, but %w", d.Name, err)
	}
	return nil
}

// growOnDevice grows the filesystem at target for a driver that lacks expandfs. The new size is taken from the volume's
// device, so the filesystem must be directly on that device.
func (d *Driver) growOnDevice(v *volume.Volume, target string, size int64) error {
	if !mountedFrom(v.Device, target) {
		return fmt.Errorf("what is mounted does not lie directly on %s, and driver %s does not support expandfs; "+
			"if the disk was attached again, restart all of its pods", v.Device, d.Name)
	}
	return device.Grow(v, target, size)
}

// checkMountedSize fails if the filesystem at target is smaller than size. It is for a driver that supports neither
// expandvolume nor expandfs.
func (d *Driver) checkMountedSize(target string, size int64) error {
	st, err := mount.Statfs(target, d.timeout())
	// Some FUSE filesystems report a size of 0.
	if has := int64(st.Blocks) * st.Bsize; err == nil && has > 0 && has < size {
		return volume.Errorf(volume.ErrDeviceTooSmall, "it measures %s, and driver %s supports neither "+
			"expandvolume nor expandfs; enlarge it by other means, or lower the request",
			volume.FormatSize(has), d.Name)
	}
	return err
}

// mountedFrom reports whether the filesystem at dir lies directly on the device,
// not on a partition of it or an encrypted layer.
func mountedFrom(device, dir string) bool {
	var st unix.Stat_t
	number, err := block.Number(device)
	// btrfs shows a made-up device number, with major 0.
	return err == nil && unix.Stat(dir, &st) == nil && (st.Dev == number || unix.Major(st.Dev) == 0)
}

// GrowUnmounted implements volume.Grower.
func (d *Driver) GrowUnmounted(ctx context.Context, v *volume.Volume) error {
	if err := checkDrive(v); err != nil { // The driver's unmountdevice has run since the last check.
		return err
	}
	return device.GrowUnmounted(ctx, v)
}
