// Package bounded is the driver of size-limited volumes: an image file in a pool
// directory, on a loop device, with a filesystem of its own.
package bounded

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the bounded driver.
type Driver struct {
	device.Bound
	pools
}

// pools is what both layouts need of a node.
type pools struct{ cfg *config.Config }

// New returns the driver for a node.
func New(cfg *config.Config) *Driver { return &Driver{pools: pools{cfg}} }

// Plan implements volume.Driver.
func (d *Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	o, err := parse(spec)
	if err == nil {
		_, err = FindPool(d.cfg, o.pool)
	}
	fs := !spec.Block
	return volume.Plan{Provision: true, Stage: true, Grow: true, FSGroup: fs, Relabel: fs, Stats: fs, Size: o.size, Linger: o.linger}, err
}

// locate finds a volume's pool, and fails if that is not there.
func (d pools) locate(v *volume.Volume) (files, error) {
	pool, err := FindPool(d.cfg, cmp.Or(v.Pool, v.Options["pool"], config.DefaultPool))
	if err != nil {
		return files{}, err
	}
	return files{pool, v.ID}, pool.Check()
}

// Present fails if a volume that was made in a pool is not there.
func Present(cfg *config.Config, pool string, spec volume.Spec) error {
	p, err := FindPool(cfg, pool)
	if err == nil {
		_, err = p.Space()
	}
	f := files{p, spec.ID}
	if err != nil {
		return err
	} else if UnderQuota(spec) {
		return present(f.directory())
	}
	return present(f.image())
}

func present(path string) error {
	if !exists(path) {
		return volume.Errorf(volume.ErrNotFound, "%s is missing; restore it, or delete the volume", path)
	}
	return nil
}

// find is locate for a volume that must be complete.
func (d *Driver) find(v *volume.Volume) (files, Record, error) {
	f, err := d.locate(v)
	if err != nil {
		return f, Record{}, err
	}
	if err := present(f.image()); err != nil {
		return f, Record{}, err
	}
	r, err := f.read()
	if err == nil && v.Block != (r.FSType == raw) {
		err = volume.Errorf(volume.ErrConflict, "the volume was made with the other volumeMode")
	}
	return f, r, err
}

func loopOptions(r Record) loop.Options {
	if r.FSType == raw {
		return loop.Options{KeepAllocated: !r.Thin}
	}
	return loop.Options{KeepAllocated: !r.Thin, Autoclear: true, SectorSize: sectorSize}
}

// Stage implements volume.Stager.
func (d *Driver) Stage(ctx context.Context, v *volume.Volume, use volume.Use) error {
	f, r, err := d.find(v)
	if err != nil {
		return err
	}
	f.noteClaim(v, r)
	if mounted, err := mount.Is(v.StagePath); err != nil {
		return err
	} else if !mounted {
		if err := stage(ctx, v, f, r, use); err != nil {
			return err
		}
	}
	return d.mirror(v)
}

func stage(ctx context.Context, v *volume.Volume, f files, r Record, use volume.Use) error {
	if !r.Thin && hasHoles(f.image()) {
		if err := fillHoles(f.image()); err != nil {
			v.Journal.Note("NotReserved", fmt.Sprintf("part of the volume's space is no longer reserved: %v", err))
		}
	}
	dev, err := loop.Open(f.image(), v.Device, loopOptions(r))
	if err != nil {
		return err
	}
	defer dev.Close()
	v.Device = dev.Path()
	if v.Block {
		return device.StageRaw(v)
	}
	tree, err := device.Open(v, r.FSType, use, mountOptions(r.FSType)...)
	if err != nil {
		return device.WithRepairHint(err, r.FSType, f.image())
	}
	return device.Place(ctx, tree, v.StagePath)
}

// Unstage implements volume.Stager.
func (d *Driver) Unstage(ctx context.Context, v *volume.Volume) error {
	if err := cmp.Or(unmirror(v), device.Unstage(ctx, v)); err != nil {
		return err
	}
	f, err := d.locate(v)
	if err != nil && !v.Block {
		return nil // the device frees itself, and Delete looks again
	} else if err != nil {
		return err
	}
	if err := loop.Release(f.image(), v.Device); err != nil {
		return err
	}
	v.Device = ""
	return nil
}

// Storage implements volume.Wipeable.
func (d *Driver) Storage(_ context.Context, v *volume.Volume) (string, error) {
	f, _, err := d.find(v)
	return f.image(), err
}
