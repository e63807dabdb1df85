package attachdetach

import (
	"context"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// This file does the work on assignments that no call of the machine waits for.

// cleanUp deletes a record or a fence that has no more use, and gives up the record of a volume that is no longer
// Berth's to detach. For a record that stays, it notes on the PV that the volume has been used.
func (c *Controller) cleanUp(ctx context.Context, name string) error {
	a := c.assignments.Get(name)
	if a == nil {
		return nil
	}
	if a.Spec.Task == berthv1.Fence {
		return c.cleanUpFence(ctx, a)
	}
	c.mu.Lock()
	leftToOthers := a.Spec.Volume.UniqueName != "" && !c.isManaged(a.Spec.Node)
	c.mu.Unlock()
	switch {
	case a.HoldsVolume() && leftToOthers:
		_, err := c.reassign(ctx, a, func(s *berthv1.Spec) { s.Task = berthv1.Disown })
		return err
	case a.HoldsVolume():
		return c.markPVUsed(ctx, a)
	}
	c.cleanups.Add(fenceName(a))
	if a.Outcome() == berthv1.Done {
		return api.Remove(ctx, c.client.Assignments, a)
	}
	return nil
}

// cleanUpFence deletes a fence, unless its record still waits for it.
func (c *Controller) cleanUpFence(ctx context.Context, fence *berthv1.Assignment) error {
	recordName := api.AssignmentName(berthv1.Attach, fence.Spec.Volume.ID, fence.Spec.From)
	record, err := api.Fetch(ctx, c.client.Assignments, recordName)
	if err != nil {
		return err
	}
	if awaited := record != nil && record.HoldsVolume() && fenceName(record) == fence.Name; awaited {
		return nil
	}
	return api.Remove(ctx, c.client.Assignments, fence)
}
