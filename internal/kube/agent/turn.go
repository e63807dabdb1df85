package agent

import (
	"context"
	"fmt"
	"time"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/operation"
)

// This file has a wipe wait for its turn before its task begins, and not inside the operation. The controller keeps a
// task's spec up to date only until then, so after hours in the operation's queue the wipe could hit a new neighbour.

// turnInterval is how often a waiting wipe looks for its turn.
const turnInterval = time.Second

// wipes reports whether a task is carried out as a wipe operation.
func wipes(spec *berthv1.Spec) bool {
	return spec.Task == berthv1.Wipe || spec.Task == berthv1.Delete && spec.Volume.Wipe.Overwrites()
}

// runTaskInTurn is runTask, except that it puts a wipe off while too many others are running.
func (a *agent) runTaskInTurn(ctx context.Context, assignment *berthv1.Assignment) error {
	if !wipes(&assignment.Spec) || assignment.Finished() {
		return a.runTask(ctx, assignment)
	}
	select {
	case a.runningWipes <- struct{}{}:
		defer func() { <-a.runningWipes }()
		return a.runTask(ctx, assignment)
	default:
		a.tasks.AddAfter(assignment.Name, turnInterval)
		return ignoreSuperseded(a.reportWaitForTurn(ctx, assignment))
	}
}

// reportWaitForTurn says in the status why a wipe has not begun. An earlier failure stays visible instead.
func (a *agent) reportWaitForTurn(ctx context.Context, assignment *berthv1.Assignment) error {
	_, err := a.updateStatus(ctx, assignment, func(now *berthv1.Assignment) error {
		if now.Outcome() != berthv1.Pending && now.Outcome() != berthv1.Working {
			return errSuperseded
		}
		now.Status.ObservedGeneration, now.Status.Result = now.Generation, berthv1.Waiting
		now.Status.Message = fmt.Sprintf("it waits for its turn, since %d wipes are running", operation.Wipe.Limit)
		return nil
	})
	return err
}
