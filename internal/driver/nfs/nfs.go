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

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the NFS driver. A dynamic volume is one subdirectory of an export.
type Driver struct{ device.BindPublisher }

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
	e.share = cmp.Or(v.VolumeContext["share"], e.share)
	if v.ReadOnly {
		e.options = append(e.options, "ro")
	}
	v.SELinuxLabel = use.SELinuxLabel
	if v.SELinuxLabel != "" {
		e.options = append(e.options, "context="+v.SELinuxLabel, "nosharecache")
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
		switch {
		case errors.Is(err, fs.ErrPermission):
			return volume.Errorf(volume.ErrRefused, "the server does not let this machine's root create a directory "+
				"in %s; %s", v.Options["share"], squashHint)
		case errors.Is(err, unix.EROFS):
			return volume.Errorf(volume.ErrRefused, "cannot create a directory in %s, which is read-only; "+
				"export it with rw, and give the class no mount option ro", v.Options["share"])
		case err != nil && !errors.Is(err, fs.ErrExist):
			return err
		}
		v.Capacity, v.VolumeContext = v.Size, map[string]string{"share": path.Join(v.Options["share"], string(v.ID))}
		if err := os.Chmod(dir, 0o777); err != nil {
			return withSquashHint(err)
		}
		noteSquashing(v, dir)
		return durable.Sync(dir)
	})
}

const squashHint = "the usual cause is root_squash, the default of an export, so export it with no_root_squash"

func withSquashHint(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; %s", err, squashHint)
	}
	return err
}

// noteSquashing warns if the directory that root has just created belongs to another user, which means root_squash. On
// a world-writable export the creation still succeeds, so the problem would otherwise show only at deletion.
func noteSquashing(v *volume.Volume, dir string) {
	var st unix.Stat_t
	if unix.Stat(dir, &st) == nil && st.Uid != 0 {
		v.Journal.Note("RootSquashed", fmt.Sprintf("the server treats this machine's root as user %d in %s, "+
			"so pods cannot change the owner of files, and deleting the volume may fail; %s",
			st.Uid, v.Options["share"], squashHint))
	}
}

// Delete implements volume.Provisioner.
func (Driver) Delete(ctx context.Context, v *volume.Volume) error {
	return inExport(ctx, v, func(dir string) error { return withSquashHint(tree.Remove(ctx, dir)) })
}

// inExport mounts the export for the duration of f, and gives f the path of the volume's subdirectory.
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

// GrowDevice implements volume.Grower. A share's size is not enforced, so there is nothing to do.
func (Driver) GrowDevice(context.Context, *volume.Volume, int64) error { return nil }

// GrowFilesystem implements volume.Grower.
func (Driver) GrowFilesystem(context.Context, *volume.Volume, string, int64) error { return nil }

// GrowUnmounted implements volume.Grower.
func (Driver) GrowUnmounted(context.Context, *volume.Volume) error { return nil }

// Available implements volume.Checker.
func (Driver) Available() error { return Available() }
