package agent

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file measures the volumes that the controller lists as growing by themselves, and reports those that run short.
// The agent does not know their limits, and grows nothing unasked.

// shortages holds the last measurement of each watched volume that is not at ease.
type shortages struct {
	watcher node.FillWatcher

	mu    sync.Mutex
	fills map[volume.ID]volume.Fill
	// urged has the capacity at which each volume's need was last reported without delay.
	urged map[volume.ID]int64
}

// An urgency is how soon a measurement must reach the controller.
type urgency int

const (
	withNextReport urgency = iota
	soon
	atOnce
)

// put stores a measurement. Only the first need at each size is urgent, and only a change that can alter the
// controller's decision is news, so that a busy volume does not flood the API server.
func (s *shortages) put(id volume.ID, now volume.Fill) urgency {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, known := s.fills[id]
	if policy.Cluster.IsAtEase(now) {
		if delete(s.fills, id); known {
			return soon
		}
		return withNextReport
	}
	s.fills[id] = now
	needs := func(f volume.Fill) bool { return policy.Cluster.NeedOf(f).Size > 0 }
	switch {
	case needs(now) && s.urged[id] != now.Capacity:
		s.urged[id] = now.Capacity
		return atOnce
	case !known, before.Capacity != now.Capacity, needs(before) != needs(now),
		policy.PressureOf(before) != policy.PressureOf(now):
		return soon
	}
	return withNextReport
}

// keepOnly forgets all but the given volumes, and returns the measurements that are left.
func (s *shortages) keepOnly(ids []volume.ID) map[volume.ID]volume.Fill {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.fills, func(id volume.ID, _ volume.Fill) bool { return !slices.Contains(ids, id) })
	maps.DeleteFunc(s.urged, func(id volume.ID, _ int64) bool { return !slices.Contains(ids, id) })
	return maps.Clone(s.fills)
}

func (a *agent) initShortages() {
	a.shortages.fills, a.shortages.urged = map[volume.ID]volume.Fill{}, map[volume.ID]int64{}
	a.shortages.watcher.Inspector = func() *node.Inspector { return a.m.Inspect }
	a.shortages.watcher.Measured = func(_ context.Context, v *store.Volume, fill volume.Fill) error {
		switch a.shortages.put(v.Spec.ID, fill) {
		case atOnce:
			a.tasks.Add(api.ReportName(a.m.Config.NodeName))
		case soon:
			a.queueReport()
		case withNextReport:
		}
		return nil
	}
}

// watchShortages watches those of the volumes that a report lists which are mounted, until the context ends or it is
// called again. It returns the ones that are running short.
func (a *agent) watchShortages(ctx context.Context, report *berthv1.Assignment) (list []berthv1.Shortage, err error) {
	mounted := map[volume.ID]*store.Volume{}
	for _, id := range report.Spec.AutoGrow {
		if v, err := store.OrNil(a.m.Store.Volume(id)); err != nil {
			return nil, err
		} else if v != nil && node.CanFill(v) {
			mounted[id] = v
		}
	}
	ids := slices.Sorted(maps.Keys(mounted))
	a.shortages.watcher.Watch(ctx, ids)
	fills := a.shortages.keepOnly(ids)
	for _, id := range slices.Sorted(maps.Keys(fills)) {
		sizes, err := a.m.Inspect.GrowthRange(mounted[id])
		if err != nil { // The report names the pool's problem.
			slog.Warn("cannot tell how far a volume can grow", "volume", id, "error", err)
			continue
		}
		list = append(list, api.ShortageToV1(id, fills[id], sizes))
	}
	return list, nil
}

// reviewWatch starts or ends the watch on a volume that grows by itself, after it has been mounted or unmounted.
func (a *agent) reviewWatch(id volume.ID) {
	name := api.ReportName(a.m.Config.NodeName)
	if report := a.assignments.Get(name); report != nil && slices.Contains(report.Spec.AutoGrow, id) {
		a.tasks.Add(name)
	}
}
