// Package nfs is the driver of NFS shares. It talks to the kernel's client
// directly, and needs no mount.nfs.
package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the NFS driver. A dynamic volume is one subdirectory of an export.
type Driver struct{ device.Bound }

// Plan implements volume.Driver.
func (Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	_, err := parse(spec)
	return volume.Plan{Provision: spec.Dynamic, Stage: true, Grow: true, Stats: true}, err
}

// Stage implements volume.Stager.
func (Driver) Stage(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(v.StagePath); err != nil || mounted {
		return err
	}
	e, err := parse(v.Spec)
	if err != nil {
		return err
	}
	e.share = cmp.Or(v.Kept["share"], e.share)
	if v.ReadOnly {
		e.options = append(e.options, "ro")
	}
	v.Context = use.SELinuxLabel
	if v.Context != "" {
		e.options = append(e.options, "context="+v.Context, "nosharecache")
	}
	share, err := e.open(ctx)
	if err != nil {
		return err
	}
	return device.Place(ctx, share, v.StagePath)
}

// Unstage implements volume.Stager.
func (Driver) Unstage(ctx context.Context, v *volume.Volume) error { return device.Unstage(ctx, v) }

// Provision implements volume.Provisioner.
func (Driver) Provision(ctx context.Context, v *volume.Volume) error {
	return inExport(ctx, v, func(dir string) error {
		err := os.Mkdir(dir, 0o777)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("the server does not let this machine's root create a directory in %s; export it writable, with no_root_squash", v.Options["share"])
		} else if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		v.Capacity, v.Kept = v.Size, map[string]string{"share": path.Join(v.Options["share"], string(v.ID))}
		return cmp.Or(os.Chmod(dir, 0o777), durable.Sync(dir))
	})
}

// Delete implements volume.Provisioner.
func (Driver) Delete(ctx context.Context, v *volume.Volume) error {
	return inExport(ctx, v, func(dir string) error { return tree.Remove(ctx, dir) })
}

// inExport gives f the path of the volume's subdirectory, in a passing mount.
func inExport(ctx context.Context, v *volume.Volume, f func(dir string) error) error {
	e, err := parse(v.Spec)
	if err != nil {
		return err
	}
	share, err := e.open(ctx)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	defer share.Close()
	return f(filepath.Join(share.Path(), string(v.ID)))
}

// GrowDevice implements volume.Grower. A share's size is only a label.
func (Driver) GrowDevice(context.Context, *volume.Volume, int64) error { return nil }

// GrowFilesystem implements volume.Grower.
func (Driver) GrowFilesystem(context.Context, *volume.Volume, string, int64) error { return nil }

// GrowUnmounted implements volume.Grower.
func (Driver) GrowUnmounted(context.Context, *volume.Volume) error { return nil }
