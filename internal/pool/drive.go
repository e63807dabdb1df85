package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/rootdir"
)

// This file mounts the pools that have a drive of their own.

// DriveLabel is the label of such a pool's filesystem. By it a drive is recognised after its root has been lost.
const DriveLabel = "berth-pool"

// HasDrive reports whether Berth mounts the pool's filesystem itself.
func (p Pool) HasDrive() bool { return p.Drive.UUID != "" }

// AwaitsDrive reports whether the pool's drive has yet to be mounted. That is false if the pool's directory has the
// pool's mark all the same, as it does in a copy of the root.
func (p Pool) AwaitsDrive() bool {
	if !p.HasDrive() {
		return false
	}
	mounted, _ := mount.Is(p.Path) // If that cannot be told, MountDrive says why.
	return !mounted && !Exists(p.markPath())
}

func (p Pool) driveMissing() error {
	return fmt.Errorf("the drive of pool %s (UUID %s) is not mounted; connect it and run `berth sync` "+
		"(if it is gone for good, run `berth delete pool %s`)", p.Name, p.Drive.UUID, p.Name)
}

// FillDrive grows the pool's filesystem if its drive has been enlarged, as by lvextend.
func (p Pool) FillDrive() error {
	if !p.isOnItsDrive() {
		return nil
	}
	device, err := block.Holding(p.Path)
	if err == nil && filesystem.Fills(p.Path, device) != nil {
		err = filesystem.Grow(p.Path, device)
	}
	if err != nil {
		return fmt.Errorf("pool %s cannot grow to fill its drive: %w", p.Name, err)
	}
	return nil
}

// isOnItsDrive reports whether the pool has a drive, and that is what is mounted at its path.
func (p Pool) isOnItsDrive() bool {
	if !p.HasDrive() {
		return false
	}
	mounted, _ := mount.Is(p.Path)
	return mounted && p.Marked() && p.Check() == nil
}

// HasLostDrive reports whether the pool had a drive that was given up. It is a directory in the root since.
func (p Pool) HasLostDrive() bool {
	return p.Registered && !p.HasDrive() && p.isInRoot()
}

// isInRoot reports whether the pool is at the directory that Berth makes in the root for a pool of that name.
func (p Pool) isInRoot() bool { return p.Path == filepath.Join(p.root, "pools", p.Name) }

// LockDrive takes the lock under which the pool's drive is mounted. Whoever takes the drive out of the registry holds
// it until the registry is saved, so that no other process mounts the drive in the meantime.
func (p Pool) LockDrive(ctx context.Context) (*lock.Lock, error) {
	return lock.Wait(ctx, filepath.Join(p.root, "locks", "drive."+p.Name))
}

// MountDrive finds the pool's filesystem by its UUID and mounts it, unless that has been done. It leaves alone a drive
// that has been taken out of the registry since the configuration was read.
func (p Pool) MountDrive(ctx context.Context) error {
	if !p.AwaitsDrive() {
		return nil
	}
	held, err := p.LockDrive(ctx)
	if err != nil {
		return err
	}
	defer held.Release()
	if !p.AwaitsDrive() {
		return nil
	}
	if registered, err := p.driveIsRegistered(); err != nil || !registered {
		return err
	}
	if err := p.checkDriveOwner(); err != nil {
		return err
	}
	device, err := block.FindUUID(ctx, p.Drive.UUID, p.Drive.Device)
	if errors.Is(err, block.ErrNotConnected) {
		return p.driveMissing()
	} else if err == nil {
		err = p.mountDevice(device)
	}
	if err != nil {
		return fmt.Errorf("pool %s: %w", p.Name, err)
	}
	return nil
}

// driveIsRegistered reads the registry again, and reports whether it still gives the pool this drive.
func (p Pool) driveIsRegistered() (bool, error) {
	registered, err := p.config.Registrations()
	return slices.ContainsFunc(registered, func(r config.Registration) bool {
		return r.Name == p.Name && r.Drive.UUID == p.Drive.UUID
	}), err
}

func (p Pool) checkDriveOwner() error {
	return rootdir.CheckNotCopiedFrom(p.root, p.Drive.Root,
		"the drive of pool "+p.Name, "copy the pool's files into "+p.Path)
}

func (p Pool) mountDevice(device string) error {
	if err := os.MkdirAll(p.Path, 0o700); err != nil {
		return err
	}
	if !tree.IsEmpty(p.Path) {
		return fmt.Errorf("%s holds files, which its drive would hide; move them away", p.Path)
	}
	// A kernel that has no XFS quotas refuses the option. Only volumes with layout: quota need it.
	mounted, err := mount.New(string(filesystem.XFS), device, []string{"noatime", "prjquota"})
	if err != nil {
		mounted, err = mount.New(string(filesystem.XFS), device, []string{"noatime"})
	}
	if filesystem.Damaged(err) {
		return fmt.Errorf("%w; nothing was changed: %s", err, filesystem.RepairHint(filesystem.XFS, device))
	} else if err != nil {
		return err
	}
	defer mounted.Close()
	if err := os.Chmod(mounted.Path(), 0o700); err != nil { // Only root may reach the volumes' files.
		return err
	}
	return mounted.Attach(p.Path)
}

// Vacate undoes all that ties a pool's name to its directory. It leaves the pool's contents as they are.
func (p Pool) Vacate() error {
	if p.HasDrive() {
		if err := mount.Unmount(p.Path); err != nil {
			return err
		}
	}
	if err := p.Forget(); err != nil || !p.isInRoot() {
		return err
	}
	// Berth made this directory. If it holds anything else, it stays.
	if err := Remove(p.markPath()); err != nil || !tree.IsEmpty(p.Path) {
		return err
	}
	return Remove(p.Path)
}

// Occupants names the files of volumes and snapshots in the pool, whether or not they are complete and can be read.
func (p Pool) Occupants() (names []string, err error) {
	files, err := os.ReadDir(p.Path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if slices.Contains([]string{".img", ".dir", ".draft", ".replaced", ".data"}, filepath.Ext(file.Name())) {
			names = append(names, file.Name())
		}
	}
	return names, err
}
