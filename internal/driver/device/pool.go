package device

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// FormatPool makes a pool's filesystem on a drive that is provably blank, or for which the operator has granted it.
// UsedBefore says that the drive is on record as having held a volume.
func (f Formatter) FormatPool(ctx context.Context, device string, usedBefore bool) error {
	if size, err := block.Size(device); err != nil {
		return err
	} else if least := filesystem.XFS.MinSize(); size < least {
		return fmt.Errorf("%s has %s, and a pool needs at least %s",
			device, volume.FormatSize(size), volume.FormatSize(least))
	}
	if err := block.ProveFree(device); err != nil {
		return err
	}
	found, err := block.Probe(ctx, device)
	if err != nil {
		return err
	}
	edges, err := block.Edges(device)
	if err != nil {
		return err
	}
	reason := "the device is blank"
	if doubt := doubtAboutDrive(found, edges, usedBefore); doubt != "" {
		number, err := block.Number(device)
		if err != nil {
			return err
		}
		token := volume.Digest(tokenLength, pool.DriveLabel, device, string(block.Identify(number)), string(edges))
		if err := f.useGrant(token, device, doubt); err != nil {
			return err
		}
		reason = grantedReason
	}
	slog.Info("formatting a device for a pool", "device", device, "reason", reason)
	return filesystem.Format(ctx, filesystem.XFS, device, "-m", "reflink=1", "-L", pool.DriveLabel)
}

// doubtAboutDrive explains why a drive may hold data. It returns "" if the drive is safe to format.
func doubtAboutDrive(found block.Signature, edges []byte, usedBefore bool) string {
	switch {
	case found.Type != "":
		return "holds " + found.Type
	case usedBefore:
		return "has held a volume, and has not been wiped since"
	case !block.Zero(edges):
		return "shows no filesystem, but is not blank"
	}
	return ""
}
