package daemon

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func TestOnlyMountedVolumesWithALimitAreMeasured(t *testing.T) {
	pt := newPlannerTest(t)
	var watched []volume.ID
	pt.planner.watchFills = func(ids []volume.ID) { watched = ids }
	record := &store.Volume{Spec: volume.Spec{ID: "v", Name: "v", Driver: volume.Bounded}}
	pv := objects.NewPV(record.Spec, volume.DriverState{Capacity: volume.GiB})
	pv.Spec.ClaimRef, pv.Status.Phase = &corev1.ObjectReference{UID: "claim"}, corev1.VolumeBound
	for _, step := range []struct {
		limit int64
		stage store.Progress
		want  []volume.ID
	}{
		{0, store.Done, nil},
		{2 * volume.GiB, store.Done, []volume.ID{"v"}},
		{2 * volume.GiB, store.NotDone, nil},
		{2 * volume.GiB, store.Done, []volume.ID{"v"}},
		{0, store.Done, nil},
	} {
		objects.SetAutoGrowLimit(pv, step.limit)
		record.Stage.Progress, record.Uses = step.stage, []*store.Use{{}}
		pt.write(func(tx store.Tx) error { return store.PVs.Put(tx, pv) })
		pt.write(func(tx store.Tx) error { return tx.PutVolume(record) })
		if pt.wantTasks(); !slices.Equal(watched, step.want) {
			t.Fatalf("at %+v, the watched volumes are %q", step, watched)
		}
	}
}
