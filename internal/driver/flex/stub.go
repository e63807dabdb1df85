package flex

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// This file handles a driver whose attach returns a device that does not exist. Either the device is late, or attach is
// a stub and the driver's mount does all the work. Only calling mount can tell which, so staging is postponed until the
// volume is published.

// stubGrace is how long a device may take to appear before the driver's mount is tried without it.
const stubGrace = 2 * time.Second

// The reasons of the notes about a missing device.
const (
	ReasonNoDevice      = "NoDevice"
	ReasonAwaitedDevice = "WaitingForDevice"
)

// mayBeStub reports whether the driver could be one that mounts without its device.
func (d *Driver) mayBeStub() bool {
	_, lacksMount := d.unsupported.Load("mount")
	return d.Attaches == AttachMaybe && !lacksMount
}

// postpone leaves an empty file at the stage path, which tells Publish, in any process, that nothing is staged. A
// driver could bind an empty directory into a pod, whose data would then go to the root disk. It cannot do that with a
// file.
func postpone(v *volume.Volume) error {
	if err := mount.Remove(v.StagePath); err != nil {
		return err
	}
	return mount.MakePoint(v.StagePath, false)
}

func postponed(v *volume.Volume) bool {
	info, err := os.Lstat(v.StagePath)
	return err == nil && info.Mode().IsRegular()
}

// publishPostponed tries the driver's mount without the device. Unless that mounts
// something, it waits for the device after all, stages it, and mounts again.
func (d *Driver) publishPostponed(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if !block.Is(v.Device) {
		failure, err := d.mountWithoutDevice(ctx, v, use)
		if err != nil || failure == nil {
			return err
		}
		v.Journal.Note(ReasonAwaitedDevice, fmt.Sprintf("%v; waiting for its device %s", failure, v.Device))
		if err := awaitDevice(ctx, v.Device, d.timeout()); err != nil {
			return fmt.Errorf("%w; and %w", failure, err)
		}
	}
	if err := d.stage(ctx, v, use, d.timeout()); err != nil {
		if mounted, errStat := mount.Is(v.StagePath); mounted || errStat != nil {
			return err // The driver's unmountdevice must clean up what its failed mountdevice left.
		}
		return errors.Join(err, postpone(v))
	}
	return d.mountModern(ctx, v, use)
}

// mountWithoutDevice calls the driver's mount although the device is missing. If the driver mounted nothing, it undoes
// the attempt and returns the reason as failure. It returns err if it could not check or undo the attempt.
func (d *Driver) mountWithoutDevice(ctx context.Context, v *volume.Volume, use volume.Use) (failure, err error) {
	hadFiles := hasEntries(use.Target)
	r, err := d.callMount(ctx, v, use)
	if err != nil {
		return nil, err
	}
	mounted, err := mount.Is(use.Target)
	switch {
	case err != nil:
		return nil, err
	case r.Status == NotSupported:
		return r.Err(), nil
	case r.Status != Success:
		failure = d.withConventionHint(v, r.Err())
	case !mounted:
		failure = fmt.Errorf("driver %s: mount said Success and mounted nothing", d.Name)
	default:
		recordDriveID(v) // The driver may have waited for the device itself.
		return nil, nil
	}
	if err := d.Unpublish(ctx, v, use); err != nil || hadFiles {
		return failure, err
	}
	// The target was empty and no pod has used it, so anything in it now was written by the driver.
	return failure, tree.Remove(ctx, use.Target)
}
