package agent

import (
	"cmp"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file lists the node's volumes for its report, so that those without a PV can be seen from anywhere.

// maxListedVolumes keeps a report well below the size that the API server can store.
const maxListedVolumes = 1000

// listVolumes adds the node's volumes to an inventory. That includes those in the pools that are not on record.
func (a *agent) listVolumes(inventory *berthv1.Inventory) error {
	records, err := a.m.Store.Volumes()
	if err != nil {
		return err
	}
	machinesOwn, err := a.volumesOfLocalPVs()
	if err != nil {
		return err
	}
	var list []berthv1.StoredVolume
	for _, v := range records {
		if machinesOwn[v.Spec.ID] {
			continue
		}
		isMadeInPool := v.DriverState.Pool != "" && v.Provision == store.Done
		if isMadeInPool || v.Spec.Pod != nil && v.Served {
			list = append(list, storedVolume(v))
		}
	}
	found, err := a.m.Inspect.Strays()
	if errors.Is(err, store.ErrUnreadable) { // A pool that cannot be read is reported with its problem.
		return err
	}
	for _, stray := range found {
		record := &store.Volume{Spec: stray.Spec}
		record.DriverState.Pool, record.DriverState.Capacity = stray.Pool.Name, stray.Capacity
		list = append(list, storedVolume(record))
	}
	// A volume that is in use can be found through its pod, so those are the first to be left out.
	idleFirst := map[bool]int{false: 0, true: 1}
	slices.SortFunc(list, func(a, b berthv1.StoredVolume) int {
		return cmp.Or(cmp.Compare(idleFirst[a.InUse], idleFirst[b.InUse]), cmp.Compare(a.ID, b.ID))
	})
	inventory.Volumes, inventory.Unlisted = list[:min(len(list), maxListedVolumes)], max(0, len(list)-maxListedVolumes)
	return nil
}

// volumesOfLocalPVs returns the volumes that belong to PVs in this root's own database, as those of `berth volume
// create` do. The cluster has no PV for them, but they are not its orphans.
func (a *agent) volumesOfLocalPVs() (map[volume.ID]bool, error) {
	pvs, err := store.PVs.List(a.m.Store.Tx)
	ids := map[volume.ID]bool{}
	for _, pv := range pvs {
		source, _ := objects.FromPV(pv) // Only a PV that can be translated is stored.
		ids[source.ID] = true
	}
	return ids, err
}

func storedVolume(v *store.Volume) berthv1.StoredVolume {
	stored := berthv1.StoredVolume{
		VolumeSpec: api.SpecToV1(v.Spec),
		Pool:       v.DriverState.Pool,
		Capacity:   node.PromisedSize(v),
		InUse:      len(v.Uses) > 0,
		Problem:    v.Problem,
	}
	if v.Spec.Pod != nil {
		stored.Options, stored.MountOptions = nil, nil
	}
	if v.Lingers() {
		stored.Expires = new(metav1.NewTime(v.Expires.Truncate(time.Second))) // The API stores whole seconds.
	}
	return stored
}
