// Package local has the drivers of what is already on the machine: a local
// drive or directory, a host path, and an empty directory.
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
	device.Bound
	Formatter device.Formatter
}

// Plan implements volume.Driver.
func (Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	path, fs := spec.Options["path"], !spec.Block
	plan := volume.Plan{
		OnNode:  true,
		Stage:   true,
		Grow:    true,
		FSGroup: fs,
		Relabel: fs,
		Stats:   fs && wholeFilesystem(path),
	}
	return plan, cmp.Or(volume.CheckOptions(spec.Options, "path"), checkPath(path))
}

// wholeFilesystem reports whether path is a device or a mount point. It does not wait
// for one that is dead: the steps, which have deadlines, say so.
func wholeFilesystem(path string) bool {
	if mount.Answers(path) != nil {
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

// A volume's DriveID starts with one of these if the volume is a mounted directory.
const (
	mountedPrefix = "mounted "
	unnamedDrive  = "a drive without an id"
)

// Storage implements volume.Wipeable. The first call learns which drive the path
// leads to; later ones follow that drive, or fail.
func (Driver) Storage(_ context.Context, v *volume.Volume) (string, error) {
	path := v.Options["path"]
	if v.DriveID != "" && v.DriveID != unnamedDrive && !strings.HasPrefix(v.DriveID, mountedPrefix) {
		found, err := block.Locate(block.ID(v.DriveID), path)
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
	var id string
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFBLK:
		id, v.Device = cmp.Or(string(block.Identify(st.Rdev)), unnamedDrive), path
	case unix.S_IFDIR:
		if mounted, err := mount.Is(path); err != nil {
			return "", err
		} else if mounted {
			id = mountedPrefix + cmp.Or(string(block.Identify(st.Dev)), unnamedDrive)
		}
		if v.DriveID == "" { // a mount point is known by its drive, below
			if err := checkHome(v, path); err != nil {
				return "", err
			}
		}
	default:
		return "", fmt.Errorf("%s is neither a directory nor a block device", path)
	}
	if v.DriveID != "" && v.DriveID != id {
		return "", fmt.Errorf(
			"%s was on the disk with the id %s, and now has %s; mount the right disk there, "+
				"or delete the PersistentVolume and apply it again",
			path,
			strings.TrimPrefix(v.DriveID, mountedPrefix),
			cmp.Or(strings.TrimPrefix(id, mountedPrefix), "nothing mounted"),
		)
	}
	v.DriveID = id
	return path, nil
}

func foundBefore(v *volume.Volume) bool { return v.DriveID != "" || v.Home.MountPoint != "" }

// Inspect implements volume.Inspector. A volume that is mounted keeps its disk, wherever its path leads by now.
func (d Driver) Inspect(v *volume.Volume, health *volume.Health) {
	trial := *v
	if usedUntied(v) {
		_, _ = d.Storage(context.Background(), &trial) // Mend reports a failure
		health.Mendable = foundBefore(&trial)
		return
	}
	if staged, _ := mount.Is(v.StagePath); staged || !foundBefore(v) {
		return
	}
	if _, err := d.Storage(context.Background(), &trial); err != nil {
		health.Add(volume.FaultMissing, "%v", err)
	}
}

// Mend implements volume.Mender. It ties an older version's volume to its filesystem now,
// since the next mount may come after a reboot at which the disk was left out.
func (d Driver) Mend(ctx context.Context, v *volume.Volume) error {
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
	if usedUntied(v) {
		_, _ = d.Storage(ctx, v) // this is the last chance to learn its filesystem from its mount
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
