package node

import (
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A stray is a volume in a pool that the database does not know, as after the loss of the database.

// Strays lists the volumes in the pools that are not on record.
func (in *Inspector) Strays() (strays []pool.Found, err error) {
	for _, p := range pool.All(in.config) {
		found, failure := in.straysIn(p)
		strays, err = append(strays, found...), errors.Join(err, failure)
	}
	return strays, err
}

func (in *Inspector) straysIn(p pool.Pool) ([]pool.Found, error) {
	ids, err := in.store.VolumeIDs()
	if err != nil {
		return nil, err
	}
	known := map[volume.ID]bool{}
	for _, id := range ids {
		known[id] = true
	}
	found, err := p.Contents(known)
	return slices.DeleteFunc(found, func(f pool.Found) bool {
		_, readErr := in.store.Volume(f.Spec.ID) // It may have been put on record since the ids were read.
		if readErr != nil && !errors.Is(readErr, volume.ErrNotFound) {
			err = errors.Join(err, readErr)
		}
		return !errors.Is(readErr, volume.ErrNotFound)
	}), err
}

// StraysBeside lists the strays in the pool in which a new volume would be made. Once a process has found a pool free
// of strays, it does not read that pool again.
func (in *Inspector) StraysBeside(spec volume.Spec) ([]pool.Found, error) {
	p, err := pool.Find(in.config, pool.NameFor(spec))
	if _, known := in.poolsWithoutStrays.Load(p.Name); known || !in.drivers.UsesPool(spec) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := mount.CheckResponsive(p.Path); err != nil {
		return nil, err
	}
	strays, err := in.straysIn(p)
	if len(strays) == 0 && err == nil && p.Marked() {
		in.poolsWithoutStrays.Store(p.Name, true)
	}
	// Unlike one damaged record in the pool, these failures hide all strays.
	if errors.Is(err, store.ErrUnreadable) || errors.Is(err, pool.ErrUnlisted) {
		return nil, err
	}
	return strays, nil
}
