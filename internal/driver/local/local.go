// Package local has the drivers for storage that is already on the machine: local PersistentVolumes, which are drives
// or directories, hostPath volumes and emptyDir volumes.
package local

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the driver of local PersistentVolumes.
type Driver struct {
	device.BindPublisher
	Formatter device.Formatter
}

// Plan implements volume.Driver.
func (Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	path, fs := spec.Options[volume.OptionPath], !spec.Block
	plan := volume.Plan{
		OnNode:  true,
		Stage:   true,
		Grow:    true,
		FSGroup: fs,
		Relabel: fs,
		Stats:   fs && wholeFilesystem(path),
	}
	if err := volume.CheckOptions(spec.Options, volume.OptionPath); err != nil {
		return plan, err
	}
	return plan, checkPath(path)
}

// wholeFilesystem reports whether path is a device or a mount point. It returns false for a filesystem that does not
// respond, and leaves it to the later steps, which have deadlines, to report that.
func wholeFilesystem(path string) bool {
	if mount.CheckResponsive(path) != nil {
		return false
	}
	mounted, _ := mount.Is(path)
	return mounted || block.Is(path)
}

func checkPath(path string) error {
	if !filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") {
		return volume.Errorf(volume.ErrInvalid, "path %q must be absolute, and have no \"..\"", path)
	}
	return nil
}

// Storage implements volume.Wipeable. The first call learns which drive the path
// leads to; later ones follow that drive, or fail.
func (Driver) Storage(_ context.Context, v *volume.Volume) (string, error) {
	path := v.Options[volume.OptionPath]
	recorded := volume.ParseDrive(v.DriveID)
	if recorded.Locatable() {
		found, err := block.Locate(block.ID(recorded.ID), path)
		if err == nil {
			v.Device = found
		}
		return found, err
	}
	path, err := filepath.EvalSymlinks(path)
	if foundBefore(v) && err != nil {
		return "", fmt.Errorf("%w; it was there before, so check that its disk is mounted and working", err)
	} else if err != nil {
		return "", fmt.Errorf("%w; create it, or mount its disk", err)
	}
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return "", err
	}
	var present volume.Drive
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFBLK:
		present, v.Device = volume.Drive{Kind: volume.DeviceDrive, ID: string(block.Identify(st.Rdev))}, path
	case unix.S_IFDIR:
		if mounted, err := mount.Is(path); err != nil {
			return "", err
		} else if mounted {
			present = volume.Drive{Kind: volume.MountedDrive, ID: string(block.Identify(st.Dev))}
		}
		// A mount point whose drive is on record is checked against that instead, below.
		if recorded.Kind == volume.NoDrive {
			if err := checkHome(v, path); err != nil {
				return "", err
			}
		}
	default:
		return "", fmt.Errorf("%s is neither a directory nor a block device", path)
	}
	if recorded.Kind != volume.NoDrive && recorded != present {
		was, now := recorded.Name(), cmp.Or(present.Name(), "nothing mounted")
		return "", fmt.Errorf("%s was on the disk with the id %s, and now has %s; mount the right disk there, "+
			"or delete the PersistentVolume and apply it again", path, was, now)
	}
	v.DriveID = present.Stored()
	return path, nil
}

// foundBefore reports whether an earlier call of Storage has recorded the volume's drive or filesystem.
func foundBefore(v *volume.Volume) bool { return v.DriveID != "" || v.Home.MountPoint != "" }

// Inspect implements volume.Inspector. A volume that is mounted keeps its disk, wherever its path leads by now.
func (d Driver) Inspect(v *volume.Volume, health *volume.Health) {
	trial := *v
	if usedWithoutHome(v) {
		_, _ = d.Storage(context.Background(), &trial) // Repair reports a failure.
		health.Repairable = foundBefore(&trial)
		return
	}
	if staged, _ := mount.Is(v.StagePath); staged || !foundBefore(v) {
		return
	}
	if _, err := d.Storage(context.Background(), &trial); err != nil {
		health.Add(volume.FaultMissing, "%v", err)
	}
}

// Repair implements volume.Repairer. It records the home of a volume from an older version of Berth. That cannot wait
// for the next mount, which may follow a reboot after which the disk is not mounted.
func (d Driver) Repair(ctx context.Context, v *volume.Volume) error {
	_, err := d.Storage(ctx, v)
	return err
}

// Stage implements volume.Stager.
func (d Driver) Stage(ctx context.Context, v *volume.Volume, use volume.Use) error {
	path, err := d.Storage(ctx, v)
	switch {
	case err != nil:
		return err
	case block.Is(path) && v.Block:
		if err := block.ProveFree(path); err != nil {
			return err
		}
		return device.StageRaw(v)
	case block.Is(path):
		return d.Formatter.Mount(ctx, v, v.StagePath, use)
	case v.Block:
		return fmt.Errorf("%s is a directory, and volumeMode Block needs a block device", path)
	}
	if err := mount.Ensure(path, v.StagePath, v.ReadOnly); err != nil {
		return err
	}
	return mount.SetFlags(v.StagePath, v.MountOptions)
}

// Unstage implements volume.Stager.
func (d Driver) Unstage(ctx context.Context, v *volume.Volume) error {
	if usedWithoutHome(v) {
		_, _ = d.Storage(ctx, v) // This is the last chance to learn the volume's filesystem from its mount.
	}
	return device.Unstage(ctx, v)
}

// GrowDevice implements volume.Grower. Only the operator can enlarge a drive.
func (d Driver) GrowDevice(ctx context.Context, v *volume.Volume, _ int64) error {
	path, err := d.Storage(ctx, v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return volume.Errorf(volume.ErrInvalid, "%s is a directory, which has no size of its own to grow", path)
	}
	return nil
}

// GrowFilesystem implements volume.Grower.
func (d Driver) GrowFilesystem(ctx context.Context, v *volume.Volume, target string, size int64) error {
	if _, err := d.Storage(ctx, v); err != nil {
		return err
	}
	return device.Grow(v, target, size)
}

// GrowUnmounted implements volume.Grower.
func (d Driver) GrowUnmounted(ctx context.Context, v *volume.Volume) error {
	if _, err := d.Storage(ctx, v); err != nil {
		return err
	}
	return device.GrowUnmounted(ctx, v)
}
