package reconcile

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// MeasureErasure measures a volume that is about to be erased. The function that it returns tells the user afterwards
// what has gone.
func MeasureErasure(h *host.Host, name string, v *store.Volume) (report func()) {
	view := h.Node.Inspect.Volume(v)
	what := "erased: " + volume.FormatSize(view.Capacity)
	if view.Pool != "" {
		what += " in pool " + view.Pool
	} else if view.Storage != "" {
		what += " at " + view.Storage
	}
	if view.UsedBytes != nil {
		what += ", with " + volume.FormatSize(*view.UsedBytes) + " in use"
	}
	return func() { h.Report.Changed("volume "+name, what) }
}

// lastName returns the name by which people knew a released PV's volume.
func lastName(pv *corev1.PersistentVolume) string {
	if pv.Spec.ClaimRef == nil {
		return pv.Name
	}
	return cmp.Or(pv.Annotations[objects.GivenNameKey], pv.Spec.ClaimRef.Name)
}
