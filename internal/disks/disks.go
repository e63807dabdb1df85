// Package disks discovers local drives and directories that can be offered as PVs, and wipes them after use. It records
// which disks have been handed out, so that none is offered while it holds a user's data.
package disks

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Keeper discovers, tracks and wipes the disks of one node.
type Keeper struct {
	Config *config.Config
	Store  *store.Store
}

// keyOf returns the key of a disk's record. That is the stable id of a drive, and the resolved path of anything else.
func keyOf(path string) string {
	if number, err := block.Number(path); err == nil {
		if id := block.Identify(number); id != "" {
			return string(id)
		}
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// CurrentPath returns where a local volume is now. That is its drive's device, if the drive is known by an id and is
// connected, and otherwise the volume's path.
func CurrentPath(path string, drive volume.Drive) string {
	if drive.Locatable() {
		if found, err := block.Locate(block.ID(drive.ID), path); err == nil {
			return found
		}
	}
	return path
}

// MarkUsed records that the disk at path is about to hold a user's data. It
// fails while a wipe of that disk is unfinished.
func (k Keeper) MarkUsed(path, pv string) error {
	record, err := k.Store.Disk(keyOf(path))
	switch {
	case errors.Is(err, volume.ErrNotFound):
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			return err // A directory needs no record, since a scan can see whether it is empty.
		}
		return k.Store.PutDisk(&store.Disk{Key: keyOf(path), PV: pv})
	case err == nil && record.Wiping != "":
		return volume.Errorf(volume.ErrInUse, "the wipe of %s has not ended; `berth sync` resumes it", path)
	}
	return err
}

// Used reports whether the drive at path has been handed to a workload, and has not been wiped since.
func (k Keeper) Used(path string) (bool, error) {
	record, err := store.OrNil(k.Store.Disk(keyOf(path)))
	return record != nil, err
}

// AbandonWipe records that an interrupted wipe of the disk at path will not be resumed. A device stays on record as
// used.
func (k Keeper) AbandonWipe(path string) error {
	record, err := k.unfinishedWipe(keyOf(path))
	if record == nil {
		return err
	}
	if err := (operation.Runner{Store: k.Store}).Discard(volume.IDFor(record.PV)); err != nil {
		return err
	}
	if !block.Is(path) {
		return k.Store.DeleteDisk(record.Key)
	}
	return k.Store.PutDisk(&store.Disk{Key: record.Key, PV: record.PV})
}

// SetBound records whether a cluster's claim has the disk at path. A device
// counts as used from then on, until it is wiped.
func (k Keeper) SetBound(path, pv string, bound bool) error {
	if wipe, err := k.unfinishedWipe(keyOf(path)); err != nil {
		return err
	} else if bound && wipe == nil {
		if err := k.MarkUsed(path, pv); err != nil {
			return err
		}
	}
	record, err := k.Store.Disk(keyOf(path))
	if errors.Is(err, volume.ErrNotFound) || err == nil && record.Bound == bound {
		return nil
	} else if err != nil {
		return err
	}
	record.Bound = bound
	return k.Store.PutDisk(record)
}

// Bound reports what SetBound recorded. If the record cannot be read, the disk counts as bound.
func (k Keeper) Bound(path string) bool {
	record, err := k.Store.Disk(keyOf(path))
	if err != nil {
		return !errors.Is(err, volume.ErrNotFound)
	}
	return record.Bound
}

// unfinishedWipe returns a disk's record if a wipe of it has begun and not ended, and otherwise nil.
func (k Keeper) unfinishedWipe(key string) (*store.Disk, error) {
	record, err := k.Store.Disk(key)
	if errors.Is(err, volume.ErrNotFound) || err == nil && record.Wiping == "" {
		return nil, nil //nolint:nilnil // there is none
	}
	return record, err
}
