package remove

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file deletes volumes that no object stands for.

// deleteVolume erases a volume that has outlived its pod or its PV.
func deleteVolume(ctx context.Context, h *host.Host, id volume.ID, force bool) error {
	record, err := h.Store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return volume.Errorf(volume.ErrNotFound, "a volume with the id %s does not exist; `berth get volumes` "+
			"lists the ids, and `berth volume rm` deletes a volume by its name", id)
	} else if err != nil {
		return err
	}
	standalone, err := h.Store.HasLocalClaims()
	if err != nil {
		return err
	}
	// Only a sign that the root is this machine's own shows that no cluster has a PV for the volume.
	mayBelongToCluster := record.Spec.Pod == nil && (h.Store.InCluster() || !standalone)
	if mayBelongToCluster && !force {
		return volume.Errorf(volume.ErrInUse, "volume %s may belong to a PersistentVolume, which a node cannot see; "+
			"if `kubectl berth volumes` does not list it, add --force", id)
	}
	pv, err := host.PVOf(h.Store.Tx, id)
	if err != nil {
		return err
	}
	switch _, stuck := record.Due(); {
	case pv != nil && force && stuck:
		if err := forceDown(ctx, h, id, node.ForceDriver); err != nil {
			return err
		}
		h.Report.Changed(node.Subject(id), "released; it belongs to "+store.PVs.Subject(pv)+", so its data stays")
		return nil
	case pv != nil:
		return volume.Errorf(volume.ErrInUse,
			"volume %s belongs to %s; delete that PV or its claim instead", id, store.PVs.Subject(pv))
	}
	opts := node.DeleteOptions{Reason: "`berth delete volume` named it"}
	if force {
		opts = node.DeleteOptions{Reason: "`berth delete volume --force` named it", Force: node.ForceData}
	}
	hasDataToErase := record.Provision == store.Done
	opts.OnDataLeft = func() { hasDataToErase = false }
	report := reconcile.MeasureErasure(h, host.NameOfUnclaimed(record), record)
	err = h.Node.Delete(ctx, node.ByID(id), opts)
	if errors.Is(err, volume.ErrForeign) && !force {
		err = fmt.Errorf("%w; --force forgets the volume here, and leaves its data", err)
	} else if err == nil && hasDataToErase {
		report()
	}
	return reportDeleted(h, node.Subject(id), err)
}
