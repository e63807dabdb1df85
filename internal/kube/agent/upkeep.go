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

// keepUp finishes what is left to undo, and deletes volumes as they expire, the
// shims' too. At rest it does nothing.
func (a *agent) keepUp(ctx context.Context) error {
	const all volume.ID = "" // stands for looking through the store
	queue := work.New[volume.ID]()
	go queue.Run(ctx, "volume", func(ctx context.Context, id volume.ID) error {
		if id != all {
			return a.settle(ctx, id, queue)
		}
		a.refresh()
		due, err := a.m.Store.VolumesDue()
		for _, v := range due {
			if queue.NumRequeues(v.Spec.ID) == 0 {
				queue.Add(v.Spec.ID)
			}
		}
		return err
	})
	queue.Add(all)
	a.m.Store.Announce() // so that there is a file to watch
	return watch.File(ctx, a.m.Store.ChangedPath(), func() { queue.AddAfter(all, gather) })
}

func (a *agent) settle(ctx context.Context, id volume.ID, queue work.Queue[volume.ID]) error {
	v, err := a.m.Store.Volume(id)
	settle := func() error { return a.m.Reconcile(ctx, id, node.ReconcileOptions{}) }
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
		return settle()
	case a.client == nil:
		return settle()
	}
	defer a.refresh()
	return a.Leave(ctx, id, settle)
}
