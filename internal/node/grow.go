package node

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// GrowOptions say how far a volume is to grow.
type GrowOptions struct {
	Size int64
	// DeviceDone says that the device of a network volume has been grown, perhaps by another node.
	DeviceDone bool
	// Secrets are for mounting a volume that is not in use.
	Secrets volume.Secrets
}

// Grow makes a volume hold a size, and returns its record. If that still has a Growth, the filesystem has yet to
// follow, and the Growth says why. After an error that is ErrRefused, nothing has changed.
//
// An unused volume is mounted to grow its filesystem, unless it is a cluster's network volume, which another node
// may have mounted.
func (m *Manager) Grow(ctx context.Context, ref Ref, opts GrowOptions) (v *store.Volume, err error) {
	err = m.withVolume(ctx, ref, func(j *job) error {
		v = j.Volume
		if ref.inCluster {
			j.DriverState.Capacity = cmp.Or(j.DriverState.Capacity, ref.spec.Size)
		}
		if opts.DeviceDone {
			j.recordDeviceGrown(opts.Size)
		}
		needsMount, err := j.grow(ctx, opts.Size)
		switch {
		case err != nil || !needsMount:
			return err
		case ref.inCluster && !j.Plan.OnNode:
			j.Growth.Waiting = "it grows at its next mount"
			return nil
		}
		return j.growUnused(ctx, opts.Secrets)
	})
	return v, err
}

// recordDeviceGrown records that a network volume's device has a size, so that only its filesystem is left to grow.
func (j *job) recordDeviceGrown(size int64) {
	if !j.Plan.OnNode && size > j.DriverState.Capacity {
		j.Growth = &store.Growth{Size: size, DeviceDone: true}
	}
}

// grow grows the device and, through an existing writable mount, the filesystem. It reports whether the volume has to
// be mounted to finish the growth.
func (j *job) grow(ctx context.Context, size int64) (needsMount bool, err error) {
	if err := j.growDevice(ctx, size); err != nil || j.Growth == nil {
		return false, err
	}
	if i := slices.IndexFunc(j.Uses, func(u *store.Use) bool { return u.Writable() && IsPublished(u) }); i >= 0 {
		_ = j.growFilesystem(ctx, j.Uses[i]) // Growth.Waiting records the reason for a failure.
		return false, nil
	}
	if j.anyLive() {
		j.Growth.Waiting, j.Growth.Failed = "it grows at its next writable mount", false
	}
	return !j.anyLive(), nil
}

func (j *job) growDevice(ctx context.Context, size int64) error {
	before := j.Growth
	switch {
	case !j.Plan.Grow || j.Spec.ReadOnly:
		return volume.Errorf(volume.ErrInvalid, "this kind of volume cannot grow")
	case size < j.MinSize():
		return volume.Errorf(volume.ErrInvalid,
			"it has begun to grow to %s, and cannot shrink; ask for at least that", volume.FormatSize(j.MinSize()))
	}
	if err := j.provision(ctx); err != nil {
		return err
	}
	if size <= j.DriverState.Capacity {
		j.Growth = nil
		return nil
	}
	if alreadyGrown := before != nil && before.DeviceDone && size == before.Size; alreadyGrown {
		return nil
	}
	j.Growth = &store.Growth{Size: size}
	err := runStep(ctx, j, stepGrowDevice, func(ctx context.Context, d volume.Grower, v *volume.Volume) error {
		return d.GrowDevice(ctx, v, size)
	})
	if errors.Is(err, volume.ErrRefused) {
		j.Growth, j.Problem = before, ""
	} else if err == nil {
		j.Growth.DeviceDone = true
	}
	return err
}

// growFilesystem finishes a growth through a use's mount.
func (j *job) growFilesystem(ctx context.Context, u *store.Use) error {
	size, target := j.Growth.Size, u.Target
	err := runStep(ctx, j, stepGrow, func(ctx context.Context, d volume.Grower, v *volume.Volume) error {
		return d.GrowFilesystem(ctx, v, target, size)
	})
	switch {
	case err == nil:
		j.DriverState.Capacity, j.Growth = max(size, j.DriverState.Capacity), nil
	case errors.Is(err, volume.ErrNeedsUnmount):
		j.Growth.Waiting = err.Error() + "; it grows at its next mount, so " + j.howToRemount()
	default:
		j.Growth.Waiting = err.Error()
	}
	if j.Growth != nil {
		j.Growth.Failed = !errors.Is(err, volume.ErrNeedsUnmount) && !errors.Is(err, volume.ErrDeviceTooSmall)
	} else if slices.Contains(j.Reported, volume.FaultShrunk) {
		j.report(j.m.Inspect.examine(j.Volume, nil))
	}
	return err
}

// howToRemount tells the user how to have a volume mounted anew, in the terms of the command that mounted it.
func (j *job) howToRemount() string {
	if slices.ContainsFunc(j.Uses, func(u *store.Use) bool { return u.Owner.AtFixedPath() }) {
		return "stop what uses it, unmount it, and mount it again"
	}
	return "restart its pods, if it has any"
}

// growOnMount finishes a growth before a new mount is handed out, unmounting the volume for that if the kernel requires
// it. It fails only if the mount cannot be restored, because a volume that cannot grow is still usable.
func (j *job) growOnMount(ctx context.Context, u *store.Use) error {
	if j.Growth == nil || !j.Growth.DeviceDone || !u.Writable() {
		return nil
	}
	// This use may not have the key with which an encrypted volume could be mounted again.
	if err := j.growFilesystem(ctx, u); !errors.Is(err, volume.ErrNeedsUnmount) || j.anyLive() || j.Encrypted() {
		return nil
	}
	err := j.unpublish(ctx, u)
	if err == nil {
		err = j.unstage(ctx)
	}
	if err == nil {
		err = runStep(ctx, j, stepGrowUnmounted, func(ctx context.Context, d volume.Grower, v *volume.Volume) error {
			return d.GrowUnmounted(ctx, v)
		})
	}
	if err := j.mount(ctx, u); err != nil {
		return err
	}
	if err != nil {
		j.Growth.Waiting, j.Growth.Failed = err.Error(), true
		j.warn("GrowFailed", err.Error())
		return nil
	}
	filesystem.RemoveLostFound(u.Target)
	_ = j.growFilesystem(ctx, u) // This measures the result. Growth.Waiting records the reason for a failure.
	return nil
}

// growUnused mounts a volume that has no user, to grow its filesystem.
func (j *job) growUnused(ctx context.Context, secrets volume.Secrets) error {
	// A release that was interrupted may have left a mount, which would keep the filesystem from growing.
	for _, u := range slices.Clone(j.Uses) {
		if !u.Released {
			continue
		}
		if err := j.removeUse(ctx, u); err != nil {
			j.Growth.Waiting, j.Growth.Failed = "it grows once its last pod's mount has gone: "+err.Error(), false
			return nil //nolint:nilerr // the growth waits, and its record says for what
		}
	}
	target := j.m.Inspect.growPath(j.Spec.ID)
	// The use is released from the start, so that whoever finds it after a crash undoes it.
	u := &store.Use{Released: true}
	j.Uses = append(j.Uses, u)
	u.Use = volume.Use{
		Target:  target,
		Owner:   volume.OwnerGrow,
		Secrets: secrets,
		Pod: volume.Pod{
			Namespace:      "berth-system",
			Name:           "grow",
			UID:            volume.Digest(32, target),
			ServiceAccount: "default",
		},
	}
	err := j.mount(ctx, u)
	if err == nil {
		j.DriverState.Content = volume.ContentUsed
		err = j.growOnMount(ctx, u)
	}
	if errors.Is(err, volume.ErrNoKey) && j.Spec.KeyFile == "" && len(secrets) == 0 && j.Growth != nil {
		j.Growth.Waiting, j.Growth.Failed = "it is encrypted, so it grows when a pod next brings its key", false
	} else if err != nil && j.Growth != nil {
		j.Growth.Waiting = "its device has grown, and its filesystem follows at its next mount; " +
			"mounting it now failed: " + err.Error()
		j.Growth.Failed = !j.m.Drivers.IsExternal(j.Plan.Driver) // A Flex driver may need a real pod's secrets.
	}
	if err := j.reconcile(ctx); !errors.Is(err, volume.ErrInUse) { // ErrInUse would look like a refusal to grow.
		return err
	}
	return nil
}
