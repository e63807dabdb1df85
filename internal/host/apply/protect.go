package apply

import (
	"cmp"
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Protect keeps a volume from being erased, or lifts that. The name is that of a named volume, or the id of a volume
// that has outlived its claim.
func Protect(ctx context.Context, h *host.Host, namespace, name string, protected bool) error {
	claim, err := h.FindClaim(namespace, name)
	if errors.Is(err, volume.ErrNotFound) {
		if record, errRecord := store.OrNil(h.Store.Volume(volume.ID(name))); record == nil {
			return cmp.Or(errRecord, err)
		}
		err = h.Node.SetProtected(ctx, node.ByID(volume.ID(name)), protected)
	} else if err == nil {
		err = reconcile.SetProtected(ctx, h, claim, protected)
	}
	switch {
	case err != nil:
		return host.About("volume "+name, err)
	case protected:
		h.Report.Changed("volume "+name, "is protected")
	default:
		h.Report.Changed("volume "+name, "is unprotected, and can be deleted")
	}
	return nil
}
