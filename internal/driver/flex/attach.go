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
	v.Convention = cmp.Or(d.Convention, volume.Legacy)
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
		v.Device, v.Alias = "", ""
	case r.Status == UnknownVerb && d.Attaches != AttachYes:
		v.Device, v.Alias, v.NothingAttached, v.Convention = "", "", true, cmp.Or(d.Convention, volume.Modern)
	default:
		return d.guessed(v, r.Err())
	}
	return nil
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
	opts := optionsOf(v, v.StagedReadOnly).String()
	if r := d.call(ctx, v, nil, "waitforattach", v.Device, opts); r.Status == Success {
		remember(v, r.Reply.Device)
	} else if !r.Skipped() {
		return r.Err()
	}
	if err := mount.MakePoint(v.StagePath, true); err != nil {
		return err
	}
	r := d.call(ctx, v, nil, "mountdevice", v.StagePath, v.Device, opts)
	switch {
	case r.Status != Success && !r.Skipped():
		return r.Err()
	case r.Status == Success, v.Device == "":
		return nil
	}
	if err := awaitDevice(ctx, v.Device); err != nil {
		return fmt.Errorf("driver %s: %w", d.Name, err)
	}
	return d.dir.Formatter.Mount(ctx, v, v.StagePath, use)
}

// awaitDevice gives a device that was just attached time to appear.
func awaitDevice(ctx context.Context, path string) error {
	if !strings.HasPrefix(path, "/") {
		return fmt.Errorf("%q is not a device's path, so the driver must implement mountdevice", path)
	}
	for {
		_, err := block.Number(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the device %s did not appear", path)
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
		return volume.Errorf(volume.ErrInvalid, "driver %s has the legacy convention, whose detach cannot name a node", d.Name)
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
	if number, err := block.Number(v.Device); err == nil {
		v.DriveID = string(block.Identify(number))
	}
}

// stillOurs reports whether the remembered path still leads to the volume. After
// a reboot it may be another drive's.
func stillOurs(v *volume.Volume) bool { return block.Leads(v.Device, block.ID(v.DriveID)) }
