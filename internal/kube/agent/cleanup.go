package agent

import (
	"context"
	"errors"
	"time"

	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/linux/watch"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// allVolumes is the key in a queue of volumes that stands for a pass over the store.
const allVolumes volume.ID = ""

// allSnapshots is the key that stands for the upkeep of snapshots. No volume can have it.
const allSnapshots volume.ID = "@"

// startCleanup finishes interrupted unmounts, detaches and snapshots in the background, and deletes volumes as they
// expire. That includes the volumes of the Flex shims, which run as processes of their own. It wakes only when the
// store changes or something is due.
func (a *agent) startCleanup(ctx context.Context) error {
	queue := work.New[volume.ID]()
	go queue.Run(ctx, "volume", func(ctx context.Context, id volume.ID) error {
		if id == allSnapshots {
			queue.AddAfter(allSnapshots, node.SharedSpaceMaxAge)
			return errors.Join(a.m.FinishSnapshots(ctx), a.m.MeasureSharedSpace(ctx, node.SharedSpaceMaxAge))
		} else if id != allVolumes {
			return a.cleanUp(ctx, id, queue)
		}
		a.queueReport()
		queue.Add(allSnapshots)
		due, err := a.m.Store.VolumesDue()
		for _, v := range due {
			if queue.NumRequeues(v.Spec.ID) == 0 {
				queue.Add(v.Spec.ID)
			}
		}
		return err
	})
	queue.Add(allVolumes)
	a.m.Store.NotifyChanged() // This creates the file that is watched next.
	return watch.File(ctx, a.m.Store.ChangedPath(), func() { queue.AddAfter(allVolumes, debounce) })
}

// cleanUp undoes the steps that a volume no longer needs, or queues the volume again if it is too early for that.
func (a *agent) cleanUp(ctx context.Context, id volume.ID, queue work.Queue[volume.ID]) error {
	v, err := a.m.Store.Volume(id)
	reconcile := func() error { return a.m.Reconcile(ctx, id, node.ReconcileOptions{}) }
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return nil
	case err != nil:
		return err
	case a.m.Inspect.Busy(id):
		queue.AddAfter(id, time.Second)
		return nil
	case v.Lingers():
		queue.AddAfter(id, time.Until(v.Expires))
		return reconcile()
	case a.client == nil:
		return reconcile()
	}
	defer a.queueReport()
	return a.WhenSafeToUnmount(ctx, id, reconcile)
}
