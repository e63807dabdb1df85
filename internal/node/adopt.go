package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// OrphanRetention is how long an adopted volume is kept if it belonged to a pod.
const OrphanRetention = 7 * 24 * time.Hour

// followMoves updates the records of volumes whose files somebody has moved to another pool.
func (m *Manager) followMoves(ctx context.Context) error {
	records, failure := m.Store.Volumes()
	for _, v := range records {
		if v.DriverState.Pool == "" || v.Move != nil || v.Incoming ||
			!m.Inspect.examine(v, v.Uses).Has(volume.FaultMissing) {
			continue
		}
		failure = errors.Join(failure, m.ifKnown(ctx, v.Spec.ID, func(j *job) error {
			j.keepsProblem = true
			name, err := pool.FindMoved(m.Config, j.DriverState.Pool, j.Spec)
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
			j.inform("Adopted", fmt.Sprintf("it was moved from pool %s, and has been found in pool %s",
				j.DriverState.Pool, name))
			j.DriverState.Pool, j.Problem = name, ""
			return nil
		}))
	}
	return failure
}

// Adopt puts the strays on record, and returns all volumes in the pools that were made
// for claims, the last written first. It goes on past a pool or a record that it cannot read.
func (m *Manager) Adopt(ctx context.Context) ([]*store.Volume, error) {
	errMoves := m.followMoves(ctx)
	strays, failure := m.Inspect.Strays()
	for _, stray := range strays {
		err := m.locked(ctx, stray.Spec.ID, func(j *job) error { return j.adopt(ctx, stray) })
		failure = errors.Join(failure, err)
	}
	records, err := m.Store.Volumes()
	records = slices.DeleteFunc(records, func(v *store.Volume) bool {
		madeForClaim, complete := v.Spec.Dynamic && v.DriverState.Pool != "", v.Provision == store.Done && !v.Deleting
		return !madeForClaim || !complete
	})
	slices.SortStableFunc(records, func(a, b *store.Volume) int { return b.Created.Compare(a.Created) })
	return records, errors.Join(errMoves, failure, err)
}

// adopt puts a stray on record, unless another process has just done so.
func (j *job) adopt(ctx context.Context, stray pool.Found) error {
	if !j.absent {
		return nil
	}
	if err := stray.Pool.Mark(ctx); err != nil { // Creating the volume here would have marked the pool too.
		return err
	}
	plan, err := j.m.Drivers.PlanFound(ctx, stray)
	if err != nil {
		return err
	}
	if err := j.beginRecord(stray.Spec, plan); err != nil {
		return err
	}
	j.Created, j.Provision, j.Served = stray.Written, store.Done, true
	j.DriverState.Capacity, j.DriverState.Pool = stray.Capacity, stray.Pool.Name
	j.DriverState.Content = volume.ContentUsed
	j.DriverState.Protected = pool.Exists(pool.Entry{Pool: stray.Pool, ID: stray.Spec.ID}.ProtectionMark())
	// A growth may have been cut short between the image and its filesystem.
	if made := driver.LeastCapacity(stray.Record); made < stray.Capacity {
		j.DriverState.Capacity, j.Growth = made, &store.Growth{Size: stray.Capacity, DeviceDone: true}
	}
	if j.Spec.Pod != nil {
		j.Expires = time.Now().Add(OrphanRetention)
		j.warn("Adopted", fmt.Sprintf("its pod is not known, so its data is kept at %s until %s",
			j.stagePath(), j.Expires.Format(time.RFC3339)))
	}
	return nil
}

// PromisedSize returns the size that a volume has, or has been given room for.
func PromisedSize(v *store.Volume) int64 {
	if v.Growth != nil && v.Growth.DeviceDone {
		return v.Growth.Size
	}
	return v.DriverState.Capacity
}
