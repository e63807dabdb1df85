package daemon

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file picks the volumes whose fill is watched, and has them grown.

// autoGrowing is what the planner knows of the volumes that grow by themselves.
type autoGrowing struct {
	// limited has the volume of each PV that has a limit, by the key of the PV.
	limited map[store.Key]volume.ID
	// staged has the keys of the volumes that are mounted, according to their records.
	staged map[store.Key]bool
}

func newAutoGrowing() autoGrowing {
	return autoGrowing{limited: map[store.Key]volume.ID{}, staged: map[store.Key]bool{}}
}

func (g autoGrowing) keepPV(pv *corev1.PersistentVolume) {
	if objects.GrowsByItself(pv) {
		g.limited[store.PVs.Key(pv)] = volume.IDFor(pv.Spec.CSI.VolumeHandle)
	}
}

func (g autoGrowing) keepVolume(v *store.Volume) {
	if node.CanFill(v) {
		g.staged[volumeKey(v.Spec.ID)] = true
	}
}

func (g autoGrowing) forget(key store.Key) {
	delete(g.limited, key)
	delete(g.staged, key)
}

// mounted lists the volumes that have a limit and can be written now.
func (g autoGrowing) mounted() (ids []volume.ID) {
	for _, id := range g.limited {
		if g.staged[volumeKey(id)] {
			ids = append(ids, id)
		}
	}
	return ids
}

// newFillWatcher returns a watcher that grows the volumes that it is given.
func (s *server) newFillWatcher() *node.FillWatcher {
	return &node.FillWatcher{
		Inspector: func() *node.Inspector { return s.host().Node.Inspect },
		Measured: func(ctx context.Context, v *store.Volume, fill volume.Fill) error {
			h := s.host()
			err := reconcile.AutoGrow(ctx, h, v, fill)
			if err != nil && ctx.Err() == nil {
				h.Report.Note(err.Error())
			}
			return err
		},
	}
}
