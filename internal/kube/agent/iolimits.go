package agent

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file gives volumes the I/O limits that the node's report asks for. That is done beside each volume's health
// check, and not while the report is written, so that a busy volume holds up nothing else.

// limitsAnswers has the last answer for each of those volumes.
type limitsAnswers struct {
	mu       sync.Mutex
	byVolume map[volume.ID]berthv1.LimitsAnswer
}

// answerLimits returns the answers for a report, and queues the volumes that have none yet.
func (a *agent) answerLimits(report *berthv1.Assignment) map[volume.ID]berthv1.LimitsAnswer {
	a.limits.mu.Lock()
	defer a.limits.mu.Unlock()
	answers := map[volume.ID]berthv1.LimitsAnswer{}
	for id, wanted := range report.Spec.IOLimits {
		if answer, found := a.limits.byVolume[id]; found && answer.Asked == wanted {
			answers[id] = answer
			continue
		}
		a.health.queue.Add(id)
		if answer, found := report.LimitsAnswerFor(id, wanted); found { // It stands from before a restart.
			answers[id] = answer
		}
	}
	a.limits.byVolume = maps.Clone(answers)
	return answers
}

// wantedLimits returns the limits that the report asks for a volume, if it asks for any.
func (a *agent) wantedLimits(id volume.ID) (limits berthv1.IOLimits, found bool) {
	if a.client == nil {
		return limits, false
	}
	if report := a.assignments.Get(api.ReportName(a.m.Config.NodeName)); report != nil {
		limits, found = report.Spec.IOLimits[id]
	}
	return limits, found
}

// applyLimits gives a volume its limits, unless it has them. One that is not on record gets them once it is mounted.
func (a *agent) applyLimits(ctx context.Context, id volume.ID) error {
	wanted, found := a.wantedLimits(id)
	if !found {
		return nil
	}
	v, err := store.OrNil(a.m.Store.Volume(id))
	if v == nil {
		return err
	}
	answer := berthv1.LimitsAnswer{Asked: wanted}
	if v.Limits() != volume.IOLimits(wanted) {
		set := func(volume.IOLimits) (volume.IOLimits, error) { return volume.IOLimits(wanted), nil }
		if _, err := a.m.SetIOLimits(ctx, node.ByID(id), set); errors.Is(err, volume.ErrRefused) {
			answer.Refusal = err.Error()
		} else if err != nil {
			return err
		}
	}
	a.limits.mu.Lock()
	defer a.limits.mu.Unlock()
	if before, answered := a.limits.byVolume[id]; !answered || before != answer {
		a.limits.byVolume[id] = answer
		a.queueReport()
	}
	return nil
}
