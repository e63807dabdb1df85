package node

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A ForgetMode says under which condition Forget drops a volume's record, and what happens to the volume first.
type ForgetMode int

// The modes.
const (
	// IfNotProvisioned takes the volume down, and fails if it is in use. A volume that its driver made stays on
	// record, so that it can be found again.
	IfNotProvisioned ForgetMode = iota
	// IfRemote forgets a network volume that is already down, and leaves any other volume as it is.
	IfRemote
	// LeaveAttached forgets a volume that is not mounted without detaching it, because somebody else will.
	LeaveAttached
	// DropMounts is for a volume that has been taken from this node. It halts the filesystem, drops its mounts
	// without flushing them, and calls no driver.
	DropMounts
)

// Forget drops the record of a volume, and leaves its data. It succeeds if there is no record.
func (m *Manager) Forget(ctx context.Context, id volume.ID, mode ForgetMode) error {
	if mode == DropMounts { // Halt first, because the lock's holder may be waiting for the lost disk.
		if err := m.Halt(id); err != nil {
			return err
		}
	}
	return m.ifKnown(ctx, id, func(j *job) error {
		switch mode {
		case IfNotProvisioned:
			if err := j.takeDownIfUnused(ctx); err != nil || j.absent {
				return err
			}
			if madeByDriver := j.Provision == store.Done; madeByDriver {
				return nil
			}
		case IfRemote:
			return j.forgetIfRemote()
		case LeaveAttached:
			if j.NeedsStaging() {
				return volume.Errorf(volume.ErrInUse, "volume %s is in use", id)
			}
		case DropMounts:
			j.dropMounts()
		}
		return j.dropRecord()
	})
}

// forgetIfRemote drops the record of a network volume that is neither attached nor mounted here.
func (j *job) forgetIfRemote() error {
	_, hasStepsToUndo := j.Due()
	storedHere := j.Plan.OnNode && j.Provision != store.NotDone
	if j.absent || hasStepsToUndo || len(j.Uses) > 0 || storedHere {
		return nil
	}
	return j.dropRecord()
}

func (j *job) dropMounts() {
	j.logDecision("dropping a volume's mounts by force", "the volume was taken from this node")
	for _, path := range j.m.Inspect.mountPoints(j.Volume) {
		for err := error(nil); err == nil; { // Mounts may be stacked, so repeat until none is left.
			err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		_ = os.Remove(path) // A directory that is not empty stays.
	}
	_ = unix.Rmdir(j.m.Inspect.volumeDir(j.Spec.ID))
	j.warn(ReasonAbandoned, "the volume was taken from this node; its mounts here were dropped unflushed")
}

// Halt shuts a volume's filesystem down, so that cached writes never reach the disk. It takes no lock, because the
// lock's holder may be waiting for the lost disk.
func (m *Manager) Halt(id volume.ID) error {
	v, err := m.Store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if !block.IsDrive(v.DriverState.Device, block.ID(v.DriverState.DriveID)) {
		return nil
	}
	return filesystem.Halt(v.DriverState.Device, m.Inspect.mountPoints(v))
}
