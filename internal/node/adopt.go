package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// OrphanLife is how long an adopted volume is kept that was a pod's own.
const OrphanLife = 7 * 24 * time.Hour

// Strays lists the volumes in the pools that are not on record.
func (m *Manager) Strays() (strays []pool.Found, err error) {
	for _, p := range pool.All(m.Config) {
		found, failure := m.straysIn(p)
		strays, err = append(strays, found...), errors.Join(err, failure)
	}
	return strays, err
}

func (m *Manager) straysIn(p pool.Pool) ([]pool.Found, error) {
	ids, err := m.Store.VolumeIDs()
	if err != nil {
		return nil, err
	}
	known := map[volume.ID]bool{}
	for _, id := range ids {
		known[id] = true
	}
	found, err := p.Contents(known)
	return slices.DeleteFunc(found, func(f pool.Found) bool {
		_, unread := m.Store.Volume(f.Spec.ID) // it may have been made since
		if unread != nil && !errors.Is(unread, volume.ErrNotFound) {
			err = errors.Join(err, unread)
		}
		return !errors.Is(unread, volume.ErrNotFound)
	}), err
}

// followMoves finds the volumes on record that somebody has moved to another pool.
func (m *Manager) followMoves(ctx context.Context) error {
	records, failure := m.Store.Volumes()
	for _, v := range records {
		if v.Facts.Pool == "" ||
			!slices.ContainsFunc(m.Faults(v), func(f Fault) bool { return f.Reason == volume.FaultMissing }) {
			continue
		}
		failure = errors.Join(failure, ignoreUnknown(m.with(ctx, v.Spec.ID, func(j *job) error {
			j.keepsProblem = true
			name, err := pool.FindMoved(m.Config, j.Facts.Pool, j.Spec)
			if err != nil || name == "" {
				return err
			}
			p, err := pool.Find(m.Config, name)
			if err != nil {
				return err
			}
			if err := p.Mark(ctx); err != nil {
				return err
			}
			j.event(false, "Adopted", fmt.Sprintf("it was moved from pool %s, and has been found in pool %s",
				j.Facts.Pool, name))
			j.Facts.Pool, j.Problem = name, ""
			return nil
		})))
	}
	return failure
}

// CheckStray refuses a new volume whose pool holds one for the same claim that is not
// on record. A process reads a pool only until it has found it all known.
func (m *Manager) CheckStray(spec volume.Spec) error {
	p, err := pool.Find(m.Config, pool.NameFor(spec))
	if _, known := m.known.Load(p.Name); known || !m.Drivers.UsesPool(spec) {
		return nil
	} else if err != nil {
		return err
	}
	if err := mount.Answers(p.Path); err != nil {
		return err
	}
	strays, err := m.straysIn(p)
	if len(strays) == 0 && err == nil && p.Marked() {
		m.known.Store(p.Name, true)
	}
	if slices.ContainsFunc(strays, func(stray pool.Found) bool { return stray.Spec.Claim == spec.Claim }) {
		return errors.New(
			"its pool holds a volume that was made for this claim, and that the database does not know; `berth sync --adopt` gives it back",
		)
	}
	if errors.Is(err, store.ErrUnreadable) { // unlike one damaged record in the pool, that hides them all
		return err
	}
	return nil
}

// Adopt puts the strays on record, and returns all volumes in the pools that were made
// for claims, the last written first. It goes on past a pool or a record that it cannot read.
func (m *Manager) Adopt(ctx context.Context) ([]*store.Volume, error) {
	errMoves := m.followMoves(ctx)
	strays, failure := m.Strays()
	for _, stray := range strays {
		failure = errors.Join(failure, m.locked(ctx, stray.Spec.ID, func(j *job) error {
			if !j.gone {
				return nil
			}
			if err := stray.Pool.Mark(ctx); err != nil { // as if the volume had been made here
				return err
			}
			plan, err := m.Drivers.PlanFound(ctx, stray)
			if err != nil {
				return err
			}
			j.beginRecord(stray.Spec, plan)
			j.Created, j.Provision, j.Served = stray.Written, store.Done, true
			j.Facts.Capacity, j.Facts.Pool, j.Facts.Content = stray.Capacity, stray.Pool.Name, volume.ContentUsed
			// A growth may have been cut short between the image and its filesystem.
			if made := driver.LeastCapacity(stray.Record); made < stray.Capacity {
				j.Facts.Capacity, j.Growth = made, &store.Growth{Size: stray.Capacity, DeviceDone: true}
			}
			if j.Spec.Pod != nil {
				j.Expires = time.Now().Add(OrphanLife)
				j.event(
					true,
					"Adopted",
					"its pod is not known, so its data is kept at "+m.StagePath(
						j.Spec,
					)+" until "+j.Expires.Format(
						time.RFC3339,
					),
				)
			}
			return nil
		}))
	}
	records, err := m.Store.Volumes()
	records = slices.DeleteFunc(records, func(v *store.Volume) bool {
		return !v.Spec.Dynamic || v.Facts.Pool == "" || v.Provision != store.Done || v.Deleting
	})
	slices.SortStableFunc(records, func(a, b *store.Volume) int { return b.Created.Compare(a.Created) })
	return records, errors.Join(errMoves, failure, err)
}

// Promised returns the size that a volume has, or has been given room for.
func Promised(v *store.Volume) int64 {
	if v.Growth != nil && v.Growth.DeviceDone {
		return v.Growth.Size
	}
	return v.Facts.Capacity
}
