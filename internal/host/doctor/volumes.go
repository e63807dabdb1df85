package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
)

// checkStore checks the database. It also counts the volumes in the pools
// that the database does not know, and finds the faults of those that it does.
func checkStore(ctx context.Context, cfg *config.Config) (strays int, faults []Finding, err error) {
	if !store.Exists(cfg.Root) {
		for _, p := range pool.All(cfg) {
			found, _ := p.Contents(nil) // The pool has a check of its own.
			strays += len(found)
		}
		return strays, nil, nil
	}
	m, err := node.Open(ctx, cfg)
	if err != nil {
		return 0, nil, err
	}
	found, errStrays := m.Inspect.Strays()
	if err = m.Store.Check(); err == nil {
		faults, err = checkVolumes(ctx, m)
	}
	if err == nil && errors.Is(errStrays, store.ErrUnreadable) { // Each pool has a check of its own.
		err = errStrays
	}
	return len(found), faults, errors.Join(err, m.Close())
}

// checkVolumes returns a finding for each fault of each volume, and for a key, a step or a schedule of it that
// has failed. It looks at them side by side, since one that does not answer takes a while.
func checkVolumes(ctx context.Context, m *node.Manager) ([]Finding, error) {
	records, err := m.Store.Volumes()
	if err != nil {
		return nil, err
	}
	scheduleProblems, err := host.ScheduleProblems(m.Store.Tx)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var findings []Finding
	err = host.Each(records, func(v *store.Volume) error {
		check, faults := "volume "+host.NameOf(m.Store.Tx, v), m.Inspect.Faults(v)
		problem := v.Problem
		if len(faults) > 0 {
			problem = ""
		}
		if len(faults) == 0 || !faults[0].Reason.Broken() {
			problem = cmp.Or(m.Inspect.WhyKeyFails(ctx, v), problem)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			verdict := Limited
			if fault.Reason.Broken() {
				verdict = Broken
			}
			findings = append(findings, Finding{check, verdict, fault.Message})
		}
		if problem != "" {
			findings = append(findings, Finding{check, Limited, problem})
		}
		for _, problem := range scheduleProblems[v.Spec.ID] {
			findings = append(findings, Finding{check, Limited, problem})
		}
		return nil
	})
	slices.SortStableFunc(findings, func(a, b Finding) int { return strings.Compare(a.Check, b.Check) })
	return findings, err
}
