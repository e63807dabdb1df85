// Package bounded is the driver of size-limited volumes: an image file in a pool
// directory, on a loop device, with a filesystem of its own.
package bounded

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/filesystem"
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
	return volume.Plan{
		Provision: true,
		Stage:     true,
		Grow:      true,
		FSGroup:   fs,
		Relabel:   fs,
		Stats:     fs,
		Size:      o.size,
		Linger:    o.linger,
	}, err
}

// locate finds a volume's pool, and fails if that is not there.
func (d pools) locate(v *volume.Volume) (files, error) {
	pool, err := FindPool(d.cfg, cmp.Or(v.Pool, v.Options["pool"], config.DefaultPool))
	if err != nil {
		return files{}, err
	}
	return files{pool, v.ID}, pool.Check()
}

func present(path string) error {
	if !exists(path) {
		return volume.Errorf(volume.ErrNotFound, "%s is missing; restore it, or delete the volume "+
			"(if it was moved to another pool, run `berth sync --adopt`)", path)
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
	if !r.Thin {
		_ = f.reserveAgain() // Inspect reports the holes that are left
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
	options := mountOptions(r.FSType)
	if r.FSType == filesystem.XFS {
		// A copy has its original's UUID. XFS refuses that lest one disk be mounted by two
		// paths, which cannot happen to an image.
		options = append(options, "nouuid")
	}
	tree, err := device.Open(v, r.FSType, use, options...)
	if err != nil {
		return device.ExplainMountFailure(ctx, err, r.FSType, v.Device, f.image())
	}
	return device.Place(ctx, tree, v.StagePath)
}

// Unstage implements volume.Stager.
func (d *Driver) Unstage(ctx context.Context, v *volume.Volume) error {
	// Only while the volume is mounted is the device on record surely its own.
	staged, _ := mount.Is(v.StagePath)
	backing, _ := loop.Backing(v.Device)
	if err := unstage(ctx, v); err != nil {
		return err
	}
	f, err := d.locate(v)
	switch {
	case staged && v.Block && filepath.Base(backing) == filepath.Base(f.image()):
		err = loop.ReleaseLost(backing, v.Device) // wherever its image is by now
	case err == nil && isFile(f.image()):
		err = loop.Release(f.image(), v.Device)
		if _, replaced := loop.Backing(v.Device); err == nil && replaced {
			err = loop.ReleaseLost(f.image(), v.Device)
		}
	case f.pool.Path != "": // the image is gone, or its pool has failed and needs the device freed
		err = loop.ReleaseLost(f.image(), v.Device)
	case !v.Block:
		return nil // the device frees itself, and Delete looks again
	}
	if err == nil {
		v.Device = ""
	}
	return err
}

// unstage removes the mounts of a volume of either layout.
func unstage(ctx context.Context, v *volume.Volume) error {
	if err := unmirror(v); err != nil {
		return err
	}
	return device.Unstage(ctx, v)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Storage implements volume.Wipeable.
func (d *Driver) Storage(_ context.Context, v *volume.Volume) (string, error) {
	f, _, err := d.find(v)
	return f.image(), err
}
