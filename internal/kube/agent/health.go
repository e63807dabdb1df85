package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the node's volumes mended, and passes on the faults that are left.

// examineEvery is how often each volume is looked at.
const examineEvery = time.Minute

// health is what the last look at each volume found.
type health struct {
	queue work.Queue[volume.ID]
	// resumed takes over the faults that the agent reported before it was restarted.
	resumed sync.Once

	mu       sync.Mutex
	findings map[volume.ID]finding // only of volumes that have a fault
}

type finding struct {
	faults []node.Fault
	inline bool
}

// put stores a volume's finding, and returns the one that it replaces.
func (h *health) put(id volume.ID, now finding) (before finding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before = h.findings[id]
	if h.findings[id] = now; len(now.faults) == 0 {
		delete(h.findings, id)
	}
	return before
}

func (h *health) faulty() map[volume.ID]finding {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.findings)
}

// watchHealth examines all volumes now, and then regularly until the context ends.
func (a *agent) watchHealth(ctx context.Context) {
	const all volume.ID = "" // stands for looking through the store
	a.health.queue.Add(all)
	a.health.queue.Run(ctx, "volume", func(ctx context.Context, id volume.ID) error {
		if id != all {
			return a.examine(ctx, id)
		}
		a.health.queue.AddAfter(all, examineEvery)
		ids, err := a.m.Store.VolumeIDs()
		for _, id := range slices.AppendSeq(ids, maps.Keys(a.health.faulty())) {
			a.health.queue.Add(id)
		}
		return err
	})
}

func (a *agent) examine(ctx context.Context, id volume.ID) error {
	faults, err := a.m.Mend(ctx, id)
	if err != nil && ctx.Err() == nil { // the next round tries again
		slog.Warn("cannot mend a volume", "volume", id, "error", err)
	}
	var now finding
	v, err := a.m.Store.Volume(id)
	if err == nil {
		now = finding{faults, v.Spec.Pod != nil}
	} else if !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	if before := a.health.put(id, now); !slices.Equal(before.faults, now.faults) {
		a.refresh()
	} else if len(now.faults) == 0 {
		return nil
	}
	if now.inline {
		a.tellPod(v.Spec, now.faults)
	}
	return nil
}

// tellPod shows the state of a pod's own volume, which has no PV or claim to show it.
func (a *agent) tellPod(v volume.Spec, faults []node.Fault) {
	if a.events == nil || v.Pod.Namespace == "" {
		return
	}
	about := api.PodRef(v.Pod.Namespace, v.Pod.Name, v.Pod.UID)
	about.FieldPath = api.VolumeField(v.Name)
	if len(faults) == 0 {
		a.events.Event(about, corev1.EventTypeNormal, api.ReasonHealthy, "volume "+v.Name+" has no fault any more")
		return
	}
	a.events.Event(
		about,
		corev1.EventTypeWarning,
		api.ReasonUnhealthy,
		"volume "+v.Name+": "+api.DescribeFaults(faults),
	)
}

// faults returns those of the persistent volumes, for the node's report. One that was
// reported before a restart stands until its volume has been examined again.
func (a *agent) faults(report *berthv1.Assignment) (list []berthv1.Fault) {
	a.health.resumed.Do(func() {
		earlier := map[volume.ID][]node.Fault{}
		for _, f := range report.Inventory().Faults {
			earlier[f.Volume] = append(earlier[f.Volume], api.FaultFromV1(f))
		}
		for id, faults := range earlier {
			a.health.put(id, finding{faults: faults})
			a.health.queue.Add(id)
		}
	})
	findings := a.health.faulty()
	for _, id := range slices.Sorted(maps.Keys(findings)) {
		for _, fault := range findings[id].faults {
			if !findings[id].inline {
				list = append(list, api.FaultToV1(id, fault))
			}
		}
	}
	return list
}
