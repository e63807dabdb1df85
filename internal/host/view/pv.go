package view

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A PV is a PersistentVolume with what it waits for.
type PV struct {
	*corev1.PersistentVolume
	Source  volume.Spec `json:"-"`
	Waiting string      `json:"-"`
}

// PVs lists all PersistentVolumes.
func PVs(h *host.Host) ([]PV, error) {
	pvs, err := store.PVs.List(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	views := make([]PV, len(pvs))
	group := pace.NewGroup()
	for i, pv := range pvs {
		group.Go(func() { views[i] = viewPV(h, pv) })
	}
	group.Wait()
	return views, nil
}

// PVsCalled lists the PersistentVolume of that name, if there is one.
func PVsCalled(h *host.Host, name string) ([]PV, error) {
	pv, err := store.OrNil(store.PVs.Get(h.Store.Tx, "", name))
	if pv == nil {
		return nil, err
	}
	return []PV{viewPV(h, pv)}, nil
}

func viewPV(h *host.Host, pv *corev1.PersistentVolume) PV {
	source, _ := objects.FromPV(pv) // Reading the manifest has checked the source.
	record, err := store.OrNil(h.Store.Volume(source.ID))
	if err != nil {
		return PV{pv, source.Spec, err.Error()}
	}
	evidence := policy.PVEvidence{Misplaced: h.CheckAffinity(pv), PartlyErased: record != nil && record.PartlyErased}
	if policy.OneMachine.MustReclaim(pv) && h.Store.Locked(store.PVLock, string(pv.UID)) {
		evidence.Work = cmp.Or(h.Node.Inspect.Operation(source.ID), "it is being wiped or deleted")
	}
	waiting := policy.OneMachine.WhyPV(pv, evidence)
	if waiting == "" && record != nil {
		_, waiting = h.Node.Inspect.Status(record, h.Node.Inspect.Faults(record))
	}
	return PV{pv, source.Spec, waiting}
}
