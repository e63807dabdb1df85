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
		// Stock makes this call and discards the answer. A driver may count on it.
		d.call(ctx, v, nil, "getvolumename", opts.String())
		r = d.call(ctx, v, nil, "attach", opts.String(), d.dir.NodeName)
	}
	switch {
	case r.Status == Success:
		remember(v, r.Reply.Device)
	case r.Status == NotSupported:
		v.Device, v.DriveID, v.Alias = "", "", ""
	case r.Status == UnknownVerb && d.Attaches != AttachYes:
		v.Device, v.DriveID, v.Alias = "", "", ""
		v.NothingAttached, v.Convention = true, cmp.Or(d.Convention, volume.Modern)
	default:
		return d.guessed(v, r.Err())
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

// perNode reports whether the device calls, which legacy drivers lack, apply.
func perNode(v *volume.Volume) bool { return v.Convention != volume.Legacy && !v.NothingAttached }

// Attached implements volume.Attacher.
func (d *Driver) Attached(ctx context.Context, v *volume.Volume) (bool, error) {
	if !perNode(v) {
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
	if mounted, err := mount.Is(v.StagePath); err != nil || mounted || !perNode(v) {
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

// stage has the device mounted at the stage path, and waits up to patience for it to appear.
func (d *Driver) stage(ctx context.Context, v *volume.Volume, use volume.Use, patience time.Duration) error {
	opts := optionsOf(v, v.StagedReadOnly).String()
	if r := d.call(ctx, v, nil, "waitforattach", v.Device, opts); r.Status == Success {
		remember(v, r.Reply.Device)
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
		if err := awaitDevice(ctx, v.Device, patience); err != nil {
			return fmt.Errorf("driver %s: %w", d.Name, err)
		}
		if r.inferred && absent { // it may have failed for want of the device
			r = d.call(ctx, v, nil, "mountdevice", v.StagePath, v.Device, opts)
		}
	}
	noteDrive(v)
	switch {
	case r.Status != Success && !r.Skipped():
		return r.Err()
	case r.Status == Success, v.Device == "":
		return nil
	}
	return d.mountDevice(ctx, v, v.StagePath, use)
}

// mountDevice mounts the device in the driver's place, and may format it.
func (d *Driver) mountDevice(ctx context.Context, v *volume.Volume, dir string, use volume.Use) error {
	if err := checkDrive(v); err != nil {
		return err
	}
	return d.dir.Formatter.Mount(ctx, v, dir, use)
}

// errNoDevice means that what the driver named is not a block device, or not yet.
var errNoDevice = errors.New("no device")

// awaitDevice gives a device that was just attached time to appear.
func awaitDevice(ctx context.Context, path string, patience time.Duration) error {
	if !strings.HasPrefix(path, "/") {
		return volume.Errorf(errNoDevice, "%q is not a device's path, so the driver must implement mountdevice", path)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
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
	if mounted || filled(v.StagePath) {
		if err := d.unmount(ctx, v, "unmountdevice", v.StagePath); err != nil {
			return err
		}
	}
	return mount.Remove(v.StagePath)
}

// filled reports whether a directory, which is no mount, has anything in it.
func filled(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}

// Detach implements volume.Attacher.
func (d *Driver) Detach(ctx context.Context, v *volume.Volume) error {
	if v.NothingAttached {
		return nil
	}
	d.settle(v)
	args := []string{"detach", nameOf(v), d.dir.NodeName}
	if v.Convention == volume.Legacy {
		args = []string{"detach", v.Device}
		if v.Device == "" {
			return nil
		}
	}
	if stillOurs(v) {
		if err := block.ProveFree(v.Device); err != nil {
			return err
		}
	} else if v.Convention == volume.Legacy && v.DriveID != "" {
		return nil // gone, or another drive has the name, which detach would take away
	} else if moved, found := movedDrive(v); found {
		if err := block.ProveFree(moved); err != nil {
			return err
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
	d.settle(v)
	if v.Convention == volume.Legacy {
		return volume.Errorf(
			volume.ErrInvalid,
			"driver %s has the legacy convention, whose detach cannot name a node",
			d.Name,
		)
	}
	return d.detach(ctx, v, "detach", nameOf(v), node)
}

func (d *Driver) detach(ctx context.Context, v *volume.Volume, args ...string) error {
	r := d.call(ctx, v, nil, args...)
	// From a driver that attaches, a silent non-zero exit is a crash.
	crashed := r.Status == UnknownVerb && r.Code != 0 && r.Output == "" && d.Attaches == AttachYes
	if r.Status != Success && (!r.Skipped() || d.RemoteDetach) || crashed {
		return r.Err()
	}
	return nil
}

// remember notes which drive the driver's device path stands for just now.
func remember(v *volume.Volume, device text) {
	v.Device, v.DriveID = string(device), ""
	noteDrive(v)
}

// noteDrive records the identity of a device that was not there when the driver named it.
func noteDrive(v *volume.Volume) {
	if number, err := block.Number(v.Device); err == nil && v.DriveID == "" {
		v.DriveID = string(block.Identify(number))
	}
}

// checkDrive fails if the remembered path has come to lead to another drive.
func checkDrive(v *volume.Volume) error {
	if block.Is(v.Device) && !stillOurs(v) {
		return fmt.Errorf("%s is no longer the drive that was attached (%s), and was left alone; "+
			"restart all of the volume's pods to attach it again", v.Device, v.DriveID)
	}
	return nil
}

// movedDrive finds the volume's drive under another name than the remembered one.
func movedDrive(v *volume.Volume) (path string, found bool) {
	if v.DriveID == "" {
		return "", false
	}
	path, err := block.Locate(block.ID(v.DriveID), v.Device)
	return path, err == nil
}

// stillOurs reports whether the remembered path still leads to the volume. After
// a reboot it may be another drive's.
func stillOurs(v *volume.Volume) bool { return block.Leads(v.Device, block.ID(v.DriveID)) }
