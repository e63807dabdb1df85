package flex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Attach implements volume.Attacher.
func (d *Driver) Attach(ctx context.Context, v *volume.Volume, use volume.Use) error {
	v.Convention = cmp.Or(d.Convention, provenConvention(v), volume.Legacy)
	v.StagedReadOnly, v.NothingAttached = use.ReadOnly, false
	opts := optionsOf(v, use.ReadOnly)
	var r Result
	if v.Convention == volume.Legacy {
		r = d.call(ctx, v, use.Secrets, "attach", opts.withSecrets(use.Secrets).String())
	} else {
		// Kubernetes makes this call and discards the answer. A driver may rely on being called, so Berth does the
		// same.
		d.call(ctx, v, nil, "getvolumename", opts.String())
		r = d.call(ctx, v, nil, "attach", opts.String(), d.dir.NodeName)
	}
	switch {
	case r.Status == Success:
		recordDevice(v, r.Reply.Device)
	case r.Status == NotSupported:
		v.Device, v.DriveID, v.Alias = "", "", ""
	case r.Status == UnknownVerb && d.Attaches != AttachYes:
		v.Device, v.DriveID, v.Alias = "", "", ""
		v.NothingAttached, v.Convention = true, cmp.Or(d.Convention, volume.Modern)
	default:
		return d.withConventionHint(v, r.Err())
	}
	return nil
}

// provenConvention returns the convention in which the volume has been attached and used, if any.
func provenConvention(v *volume.Volume) volume.Convention {
	if v.Content != volume.ContentUsed || v.NothingAttached {
		return ""
	}
	return v.Convention
}

// hasDeviceCalls reports whether isattached, waitforattach and mountdevice apply to the volume. They do not if its
// driver is a legacy one or attached nothing.
func hasDeviceCalls(v *volume.Volume) bool {
	return v.Convention != volume.Legacy && !v.NothingAttached
}

// Attached implements volume.Attacher.
func (d *Driver) Attached(ctx context.Context, v *volume.Volume) (bool, error) {
	if !hasDeviceCalls(v) {
		return true, nil
	}
	r := d.call(ctx, v, nil, "isattached", optionsOf(v, v.StagedReadOnly).String(), d.dir.NodeName)
	if r.Status != Success && !r.Skipped() {
		return true, r.Err()
	}
	return r.Skipped() || bool(r.Reply.Attached), nil
}

// Stage implements volume.Stager.
func (d *Driver) Stage(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(v.StagePath); err != nil || mounted || !hasDeviceCalls(v) {
		return err
	}
	if !d.mayBeStub() {
		return d.stage(ctx, v, use, d.StepTimeout())
	}
	err := d.stage(ctx, v, use, stubGrace)
	if !errors.Is(err, errNoDevice) || ctx.Err() != nil {
		return err
	}
	v.Journal.Note(ReasonNoDevice, fmt.Sprintf("driver %s named the device %q, which is not there; "+
		"trying its mount without it", d.Name, v.Device))
	return postpone(v)
}

// stage mounts the device at the stage path, through the driver if it supports mountdevice. It waits up to
// deviceTimeout for the device to appear.
func (d *Driver) stage(ctx context.Context, v *volume.Volume, use volume.Use, deviceTimeout time.Duration) error {
	opts := optionsOf(v, v.StagedReadOnly).String()
	if r := d.call(ctx, v, nil, "waitforattach", v.Device, opts); r.Status == Success {
		recordDevice(v, r.Reply.Device)
	} else if !r.Skipped() {
		return r.Err()
	}
	if err := checkDrive(v); err != nil {
		return err
	}
	if postponed(v) {
		if err := mount.Remove(v.StagePath); err != nil {
			return err
		}
	}
	if err := mount.MakePoint(v.StagePath, true); err != nil {
		return err
	}
	absent := !block.Is(v.Device)
	r := d.call(ctx, v, nil, "mountdevice", v.StagePath, v.Device, opts)
	if r.Skipped() && (v.Device != "" || r.inferred) {
		if err := awaitDevice(ctx, v.Device, deviceTimeout); err != nil {
			return fmt.Errorf("driver %s: %w", d.Name, err)
		}
		if r.inferred && absent { // The call may have failed only because the device was missing.
			r = d.call(ctx, v, nil, "mountdevice", v.StagePath, v.Device, opts)
		}
	}
	recordDriveID(v)
	switch {
	case r.Status != Success && !r.Skipped():
		return r.Err()
	case r.Status == Success, v.Device == "":
		return nil
	}
	return d.mountDevice(ctx, v, v.StagePath, use)
}

// mountDevice mounts the device for a driver that leaves this to its caller. It may format the device.
func (d *Driver) mountDevice(ctx context.Context, v *volume.Volume, dir string, use volume.Use) error {
	if err := checkDrive(v); err != nil {
		return err
	}
	return d.dir.Formatter.Mount(ctx, v, dir, use)
}

// errNoDevice means that the path that the driver returned is not a block device, or is not one yet.
var errNoDevice = errors.New("no device")

// awaitDevice gives a device that was just attached time to appear.
func awaitDevice(ctx context.Context, path string, deviceTimeout time.Duration) error {
	if !strings.HasPrefix(path, "/") {
		return volume.Errorf(errNoDevice, "%q is not a device's path, so the driver must implement mountdevice", path)
	}
	ctx, cancel := context.WithTimeout(ctx, deviceTimeout)
	defer cancel()
	for {
		if _, err := block.Number(path); err == nil {
			return nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return volume.Errorf(errNoDevice, "%w", err)
		}
		select {
		case <-ctx.Done():
			return volume.Errorf(errNoDevice, "the device %s did not appear", path)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Unstage implements volume.Stager.
func (d *Driver) Unstage(ctx context.Context, v *volume.Volume) error {
	mounted, err := mount.Is(v.StagePath)
	if err != nil {
		return err
	}
	if mounted || hasEntries(v.StagePath) {
		if err := d.unmount(ctx, v, "unmountdevice", v.StagePath); err != nil {
			return err
		}
	}
	return mount.Remove(v.StagePath)
}

// hasEntries reports whether a directory can be read and is not empty.
func hasEntries(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}

// Detach implements volume.Attacher.
func (d *Driver) Detach(ctx context.Context, v *volume.Volume) error {
	if v.NothingAttached {
		return nil
	}
	d.pinConvention(v)
	args := []string{"detach", nameOf(v), d.dir.NodeName}
	if v.Convention == volume.Legacy {
		args = []string{"detach", v.Device}
		if v.Device == "" {
			return nil
		}
	}
	switch {
	case isRecordedDrive(v):
		if err := block.ProveFree(v.Device); err != nil {
			return err
		}
	case v.Convention == volume.Legacy && v.DriveID != "":
		// The drive has gone from its path. A legacy detach takes only the path, so it could detach another drive.
		return nil
	default:
		if moved, found := movedDrive(v); found {
			if err := block.ProveFree(moved); err != nil {
				return err
			}
		}
	}
	if err := d.detach(ctx, v, args...); err != nil {
		return err
	}
	v.Device, v.DriveID = "", ""
	return nil
}

// DetachFrom implements volume.Fencer.
func (d *Driver) DetachFrom(ctx context.Context, v *volume.Volume, node string) error {
	d.pinConvention(v)
	if v.Convention == volume.Legacy {
		return volume.Errorf(volume.ErrInvalid,
			"driver %s has the legacy convention, whose detach cannot name a node", d.Name)
	}
	return d.detach(ctx, v, "detach", nameOf(v), node)
}

func (d *Driver) detach(ctx context.Context, v *volume.Volume, args ...string) error {
	r := d.call(ctx, v, nil, args...)
	// If the driver declares that it attaches, a silent non-zero exit is a crash and not an unknown verb.
	crashed := r.Status == UnknownVerb && r.Code != 0 && r.Output == "" && d.Attaches == AttachYes
	// A driver that promises remoteDetach must really detach, so it may not skip the call.
	done := r.Status == Success || r.Skipped() && !d.RemoteDetach
	if crashed || !done {
		return r.Err()
	}
	return nil
}

// recordDevice records the device path that the driver returned, and the identity of the drive now at that path.
func recordDevice(v *volume.Volume, device text) {
	v.Device, v.DriveID = string(device), ""
	recordDriveID(v)
}

// recordDriveID records the drive's identity if the device exists and none is on record yet. The device may appear some
// time after the driver has returned its path.
func recordDriveID(v *volume.Volume) {
	if number, err := block.Number(v.Device); err == nil && v.DriveID == "" {
		v.DriveID = string(block.Identify(number))
	}
}

// checkDrive fails if the recorded device path now leads to another drive.
func checkDrive(v *volume.Volume) error {
	if block.Is(v.Device) && !isRecordedDrive(v) {
		return fmt.Errorf("%s is no longer the drive that was attached (%s), and was left alone; "+
			"restart all of the volume's pods to attach it again", v.Device, v.DriveID)
	}
	return nil
}

// movedDrive finds the current path of the volume's drive, which may differ from the recorded one.
func movedDrive(v *volume.Volume) (path string, found bool) {
	if v.DriveID == "" {
		return "", false
	}
	path, err := block.Locate(block.ID(v.DriveID), v.Device)
	return path, err == nil
}

// isRecordedDrive reports whether the recorded device path still leads to the volume's drive. After a reboot the kernel
// may have given that path to another drive.
func isRecordedDrive(v *volume.Volume) bool { return block.IsDrive(v.Device, block.ID(v.DriveID)) }
