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
		_, unread := in.store.Volume(f.Spec.ID) // it may have been made since
		if unread != nil && !errors.Is(unread, volume.ErrNotFound) {
			err = errors.Join(err, unread)
		}
		return !errors.Is(unread, volume.ErrNotFound)
	}), err
}

// CheckStray refuses a new volume whose pool holds one for the same claim that is not
// on record. A process reads a pool only until it has found it all known.
func (in *Inspector) CheckStray(spec volume.Spec) error {
	p, err := pool.Find(in.config, pool.NameFor(spec))
	if _, known := in.poolsWithoutStrays.Load(p.Name); known || !in.drivers.UsesPool(spec) {
		return nil
	} else if err != nil {
		return err
	}
	if err := mount.Answers(p.Path); err != nil {
		return err
	}
	strays, err := in.straysIn(p)
	if len(strays) == 0 && err == nil && p.Marked() {
		in.poolsWithoutStrays.Store(p.Name, true)
	}
	if slices.ContainsFunc(strays, func(stray pool.Found) bool { return stray.Spec.Claim == spec.Claim }) {
		return errors.New(
			"its pool holds a volume that was made for this claim, and that the database does not know; " +
				"`berth sync --adopt` gives it back",
		)
	}
	if errors.Is(err, store.ErrUnreadable) { // unlike one damaged record in the pool, that hides them all
		return err
	}
	return nil
}
