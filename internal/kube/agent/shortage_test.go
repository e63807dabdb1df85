package agent

import (
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAShortageIsReportedAtOnceAndThenOnlyIfItChanges(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		v := &store.Volume{Spec: volume.Spec{ID: "v", Name: "v", Driver: volume.Bounded}}
		v.Stage.Progress = store.Done
		v.DriverState.Pool, v.DriverState.Capacity = config.DefaultPool, volume.GiB
		testenv.Must(t, f.agent.m.Store.PutVolume(v))
		f.editSpec(api.ReportName("node1"), func(s *berthv1.Spec) { s.AutoGrow = []volume.ID{"v", "elsewhere"} })
		// Nothing is mounted here, so the test takes the measurements.
		measure := func(free int64) {
			fill := volume.Fill{Capacity: volume.GiB, Bytes: volume.Supply{Total: volume.GiB, Free: free}}
			testenv.Must(t, f.agent.shortages.watcher.Measured(t.Context(), v, fill))
			f.Pass(0)
		}

		measure(volume.GiB)
		kubetest.Equal(t, "the shortages", len(f.inventory().Shortages), 0)
		measure(2 * volume.MiB)
		shortage := f.inventory().Shortages[0]
		kubetest.Equal(t, "the free bytes", shortage.Bytes.Free, 2*volume.MiB)
		kubetest.Equal(t, "the pool has room for its present size", shortage.Most >= volume.GiB, true)

		measure(volume.MiB)
		f.Pass(debounce)
		kubetest.Equal(t, "the free bytes", f.inventory().Shortages[0].Bytes.Free, 2*volume.MiB)

		measure(volume.GiB)
		f.Pass(debounce)
		kubetest.Equal(t, "the shortages after a deletion", len(f.inventory().Shortages), 0)

		measure(0)
		v.Stage.Progress = store.NotDone
		testenv.Must(t, f.agent.m.Store.PutVolume(v))
		f.agent.VolumeChanged("v")
		f.Pass(debounce)
		kubetest.Equal(t, "the shortages after an unmount", len(f.inventory().Shortages), 0)
	})
}
