package flex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// A Driver is one loaded executable.
type Driver struct {
	Name, Path string
	Traits

	dir         *Dir
	settings    settings
	sure        bool     // of the convention
	unsupported sync.Map // verbs answered with "Not supported"
	// refusedProbes is set if it knows neither getvolumename nor isattached.
	refusedProbes bool
}

// Plan implements volume.Driver.
func (d *Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	for key := range spec.Options {
		if Reserved(key) {
			return volume.Plan{}, volume.Errorf(
				volume.ErrInvalid,
				"option %q: names under kubernetes.io and k8s.io are reserved",
				key,
			)
		}
	}
	switch {
	case len(options(spec.Options).String()) > maxOptions:
		return volume.Plan{}, volume.Errorf(
			volume.ErrInvalid,
			"the options are longer than the limit of %s",
			volume.FormatSize(maxOptions),
		)
	case spec.Block:
		return volume.Plan{}, volume.Errorf(volume.ErrInvalid, "a FlexVolume driver cannot serve volumeMode Block")
	case len(spec.MountOptions) > 0:
		return volume.Plan{}, volume.Errorf(
			volume.ErrInvalid,
			"a FlexVolume driver takes no mountOptions; use its own options",
		)
	case spec.Dynamic && !d.Provisions:
		return volume.Plan{}, volume.Errorf(
			volume.ErrInvalid,
			"driver %s does not declare the capability provision, so it cannot serve a class",
			d.Name,
		)
	}
	return volume.Plan{
		Provision: spec.Dynamic, Attach: d.Attaches != AttachNo, Stage: d.Attaches != AttachNo, Grow: true,
		FSGroup: d.FSGroup, Relabel: d.SELinuxRelabel, Stats: d.SupportsMetrics,
	}, nil
}

// call makes one call for a volume, and journals it.
func (d *Driver) call(ctx context.Context, v *volume.Volume, secrets volume.Secrets, args ...string) Result {
	if _, known := d.unsupported.Load(args[0]); known {
		return Result{Call: volume.Call{Driver: d.Name, Args: args[:1]}, Status: NotSupported}
	}
	r := d.invoke(ctx, v.Convention, secrets, args...)
	v.Journal.Called(r.Call)
	if r.Status == NotSupported {
		d.unsupported.Store(args[0], true)
	} else if d.mayBeRefusal(v, r) {
		control := d.control(ctx, v.Convention, secrets, args)
		v.Journal.Called(control.Call)
		if SameAnswer(r, control) {
			r.Status, r.inferred = UnknownVerb, true
		}
	}
	return r
}

// settle fixes the convention for as long as the volume is up.
func (d *Driver) settle(v *volume.Volume) {
	v.Convention = cmp.Or(d.settings.Convention, v.Convention, d.Convention, volume.Modern)
}

// Publish implements volume.Driver.
func (d *Driver) Publish(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(use.Target); err != nil || mounted {
		return err
	}
	d.settle(v)
	switch {
	case v.Convention == volume.Legacy:
		return d.mountLegacy(ctx, v, use)
	case postponed(v):
		return d.publishPostponed(ctx, v, use)
	}
	return d.mountModern(ctx, v, use)
}

// callMount makes the target, and calls mount in the modern convention.
func (d *Driver) callMount(ctx context.Context, v *volume.Volume, use volume.Use) (Result, error) {
	if err := mount.MakePoint(use.Target, true); err != nil {
		return Result{}, err
	}
	opts := optionsOf(v, use.ReadOnly).withSecrets(use.Secrets).withPod(use)
	return d.call(ctx, v, use.Secrets, "mount", use.Target, opts.String()), nil
}

func (d *Driver) mountModern(ctx context.Context, v *volume.Volume, use volume.Use) error {
	r, err := d.callMount(ctx, v, use)
	if err != nil {
		return err
	}
	switch r.Status { //nolint:exhaustive // all others are failures
	case Success:
		return nil
	case NotSupported:
		// Binding an empty directory would put the pod's data on the root disk.
		staged, err := mount.Is(v.StagePath)
		if err != nil {
			return err
		} else if !staged && !filled(v.StagePath) {
			return fmt.Errorf("%w, and no device is mounted that could take its place", r.Err())
		}
		return mount.Bind(v.StagePath, use.Target, !use.Writable())
	}
	return d.guessed(v, r.Err())
}

func (d *Driver) mountLegacy(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if err := checkDrive(v); err != nil { // the driver may format what it is given
		return err
	}
	opts := optionsOf(v, use.ReadOnly).withSecrets(use.Secrets)
	r := d.call(ctx, v, use.Secrets, "mount", use.Target, v.Device, opts.String())
	switch {
	case r.Status == Success:
		noteDrive(v)
		return nil
	case r.Status == NotSupported && v.Device != "":
		if err := awaitDevice(ctx, v.Device, d.timeout()); err != nil {
			return fmt.Errorf("driver %s: %w", d.Name, err)
		}
		noteDrive(v)
		return d.mountDevice(ctx, v, use.Target, use)
	}
	return d.guessed(v, r.Err())
}

// guessed adds a way out to a failure that a wrong guess could have caused.
func (d *Driver) guessed(v *volume.Volume, err error) error {
	if d.sure {
		return err
	}
	return fmt.Errorf(
		"%w (it was called with the %s arguments; `convention` in %s can change that)",
		err,
		v.Convention,
		settingsPath(d.Path),
	)
}

// Unpublish implements volume.Driver.
func (d *Driver) Unpublish(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(use.Target); err != nil {
		return err
	} else if !mounted {
		if _, err := os.Lstat(use.Target); errors.Is(err, os.ErrNotExist) || v.Convention == volume.Legacy {
			return nil
		}
	}
	return d.unmount(ctx, v, "unmount", use.Target)
}

// The reasons of the notes about a driver's unmounting.
const (
	ReasonUnmountFailed = "UnmountFailed"
	ReasonStillMounted  = "StillMounted"
)

// unmount makes a call that should leave dir unmounted, and believes the kernel.
func (d *Driver) unmount(ctx context.Context, v *volume.Volume, verb, dir string) error {
	r := d.call(ctx, v, nil, verb, dir)
	mounted, err := mount.Is(dir)
	switch failed := r.Status != Success && !r.Skipped(); {
	case err != nil:
		return err
	case failed && mounted && v.Content == volume.ContentUsed && !mount.Orphaned(dir):
		return r.Err() // it may have a reason, such as data to flush
	case failed:
		v.Journal.Note(ReasonUnmountFailed, fmt.Sprintf("going on, since nothing is left to lose there: %v", r.Err()))
	case r.Status == Success && mounted:
		v.Journal.Note(
			ReasonStillMounted,
			fmt.Sprintf("driver %s: %s said Success and left the mount; unmounting it", d.Name, verb),
		)
	}
	return mount.Unmount(dir)
}
