package pools

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
)

// prepareDrive formats a drive for a pool. A drive that is a pool already is taken as it is. That finishes a creation
// which was interrupted, and brings a pool back after its root was lost.
func prepareDrive(ctx context.Context, h *host.Host, given string) (drive config.Drive, err error) {
	if _, err := block.Number(given); errors.Is(err, fs.ErrNotExist) {
		return drive, fmt.Errorf("%s does not exist; `lsblk` lists the drives", given)
	} else if err != nil {
		return drive, fmt.Errorf("%w; for a directory, use --path", err)
	}
	device, err := filepath.Abs(given) // A link such as /dev/disk/by-id/... is kept, since it outlasts the name.
	if err != nil {
		return drive, err
	}
	found, err := block.Probe(ctx, device)
	if err != nil {
		return drive, err
	}
	for _, p := range pool.All(h.Config) {
		if p.HasDrive() && p.Drive.UUID == found.UUID {
			return drive, fmt.Errorf("%s holds pool %s already, or a copy of it", given, p.Name)
		}
	}
	if err := checkDriveUnused(h, device); err != nil {
		return drive, err
	}
	if isPool := found.Type == string(filesystem.XFS) && found.Label == pool.DriveLabel; isPool {
		h.Report.Note(given + " is a pool already, so it is taken as it is, and not formatted")
	} else if found, err = format(ctx, h, device); err != nil {
		return drive, err
	}
	return config.Drive{UUID: found.UUID, Device: device, Root: h.Config.Root}, nil
}

func format(ctx context.Context, h *host.Host, device string) (none block.Signature, err error) {
	usedBefore, err := h.Disks.Used(device)
	if err != nil {
		return none, err
	}
	if err := driver.FormatPool(ctx, h.Config, device, usedBefore); err != nil {
		return none, err
	}
	h.Report.Changed(device, "formatted as XFS")
	made, err := block.Probe(ctx, device)
	if err == nil && made.UUID == "" {
		err = fmt.Errorf("%s shows no filesystem after it was formatted; see dmesg", device)
	}
	return made, err
}

// checkDriveUnused refuses a drive that anything has a stake in. Such a drive may well be blank, as a raw volume is.
func checkDriveUnused(h *host.Host, device string) error {
	resolved, err := filepath.EvalSymlinks(device)
	if err != nil {
		return err
	}
	if image, _ := loop.Backing(resolved); image != "" {
		for _, p := range h.Config.Pools {
			if mount.Within(image, p.Path) {
				return fmt.Errorf("%s is a volume of pool %s, and cannot be a pool itself", device, p.Name)
			}
		}
	}
	if err := reconcile.CheckWipeable(h, resolved, ""); err != nil {
		return fmt.Errorf("it cannot be a pool: %w", err)
	}
	if err := block.ProveFree(resolved); err != nil {
		return err
	}
	return mount.ProveUnused(resolved)
}

// uuidOf returns the UUID of the filesystem on a device, or "" if there is none or it cannot be read.
func uuidOf(ctx context.Context, device string) string {
	if !block.Is(device) {
		return ""
	}
	found, _ := block.Probe(ctx, device)
	return found.UUID
}
