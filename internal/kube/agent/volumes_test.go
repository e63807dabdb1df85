package agent

import (
	"testing"
	"time"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestTheReportListsOnlyTheClustersVolumes(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		tx := f.agent.m.Store.Tx
		records := map[volume.ID]*store.Volume{}
		for _, id := range []volume.ID{"claimed", "half-made", "inline", "the-machines-own"} {
			spec := volume.Spec{ID: id, Name: string(id), Driver: volume.Bounded, Options: map[string]string{"a": "b"}}
			records[id] = &store.Volume{Spec: spec, Provision: store.Done, Served: true}
			records[id].DriverState.Pool = "default"
		}
		records["half-made"].Provision = store.Uncertain
		records["inline"].Spec.Pod = &volume.Pod{Namespace: "app", Name: "web"}
		records["inline"].Expires = time.Now().Add(time.Hour + time.Millisecond)
		for _, v := range records {
			testenv.Must(t, tx.PutVolume(v))
		}
		testenv.Must(t, store.PVs.Put(tx, objects.NewPV(records["the-machines-own"].Spec, volume.DriverState{})))

		var inventory berthv1.Inventory
		testenv.Must(t, f.agent.listVolumes(&inventory))
		options := map[volume.ID]map[string]string{}
		for _, v := range inventory.Volumes {
			options[v.ID] = v.Options
		}
		kubetest.Equal(t, "the volumes and their options", options,
			map[volume.ID]map[string]string{"claimed": {"a": "b"}, "inline": nil})
		kubetest.Equal(t, "the time left to linger", time.Until(inventory.Volumes[1].Expires.Time), time.Hour)
	})
}
