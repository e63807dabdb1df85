package agent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what the tasks of a transfer have in common. Each run of one does what the present step needs, and
// stores the result.

// A transfer is one run of such a task.
type transfer struct {
	*agent
	*berthv1.Transfer
	assignment *berthv1.Assignment
	// status is stored when the run ends.
	status berthv1.TransferStatus
}

// runTransfer begins with a write to the assignment's status, so it never acts on a stale step.
func (a *agent) runTransfer(ctx context.Context, assignment *berthv1.Assignment) error {
	running, cancel := a.whileAssigned(ctx, assignment.UID)
	defer cancel()
	defer func(name string) {
		if running.Err() != nil { // A change has interrupted it, and may have been meant for the run before.
			a.tasks.Add(name)
		}
	}(assignment.Name)
	assignment, err := a.updateStatus(running, assignment, func(now *berthv1.Assignment) error {
		if now.Spec.Transfer == nil || now.Spec.CheckUnderstood() != nil { // A change to the spec queues it again.
			return errSuperseded
		}
		if now.Outcome() == berthv1.Pending { // On a retry, the last failure stays visible.
			now.Status.ObservedGeneration, now.Status.Result, now.Status.Message = now.Generation, berthv1.Working, ""
		}
		now.Status.Transfer.Key = string(a.endpoint.Key())
		return nil
	})
	if err != nil {
		return err
	}
	defer a.queueReport()
	t := &transfer{a, assignment.Spec.Transfer, assignment, assignment.Status.Transfer}
	var failure error
	switch assignment.Spec.Task {
	case berthv1.Send:
		failure = t.send(running)
	case berthv1.Receive:
		failure = t.receive(running)
	default:
		failure = t.importClaim(running)
	}
	if running.Err() != nil {
		return errSuperseded
	}
	if err := a.storeResult(ctx, assignment, failure, func(s *berthv1.Status) {
		stored := s.Transfer // The progress is written meanwhile, and an acceptance is never taken back.
		s.Transfer, s.Result = t.status, berthv1.Working
		s.Transfer.Verifying, s.Transfer.Done, s.Transfer.Total = stored.Verifying, stored.Done, stored.Total
		s.Transfer.Accepted = stored.Accepted
		if t.status.Reached == t.Epoch {
			s.Result = berthv1.Done
		}
	}); err != nil {
		return err
	}
	return failure
}

// transferChanged ends the work that a change to a transfer's assignment has made pointless. Now is nil if that has
// been deleted. The caller holds a.mu.
func (a *agent) transferChanged(old, now *berthv1.Assignment) {
	if old == nil || old.Spec.Transfer == nil {
		return
	}
	before := old.Spec.Transfer
	if now == nil || now.Spec.Transfer == nil {
		a.endpoint.Revoke(store.HandoverID(before.ID))
		return
	}
	after := now.Spec.Transfer
	isCopying := before.Step == berthv1.StepCopy || before.Step == berthv1.StepSeal
	sourceIsNew := old.Spec.Task == berthv1.Receive && after.Peer != before.Peer
	if isCopying && (after.Step == berthv1.StepUndo || sourceIsNew) && a.cancels[old.UID] != nil {
		a.cancels[old.UID]()
	}
}

// handover returns the transfer as the volume manager knows it.
func (t *transfer) handover(peer string) node.Handover {
	h := node.Handover{ID: store.HandoverID(t.ID), Peer: peer, KeepsSource: t.KeepsSource, WipeFor: t.wipeFor}
	for _, v := range t.Volumes {
		h.Volumes = append(h.Volumes, api.SpecFromV1(v.VolumeSpec))
	}
	for _, s := range t.Snapshots {
		h.Snapshots = append(h.Snapshots, node.HandedSnapshot{ID: s.ID, Of: s.Of, As: s.As, Pool: s.Pool})
	}
	return h
}

// wipeFor returns the wipe for a copy that is left over, or nil if that is only deleted.
func (t *transfer) wipeFor(id volume.ID) node.Wipe {
	for _, v := range t.Volumes {
		if v.ID != id || !v.Wipe.Overwrites() {
			continue
		}
		return func(ctx context.Context, op *operation.Operation, path string) error {
			wipe := disks.Wipe{
				Path: path, PV: v.PV, Method: v.Wipe, Requester: string(t.assignment.UID),
				Reason: "a move between nodes has left this copy over",
			}
			return t.onHost(func() error { return t.disks.Wipe(ctx, op, wipe) })
		}
	}
	return nil
}

// progressInterval is how often the progress of a copy is stored.
const progressInterval = time.Second

// progressOf returns a function that stores the progress of a copy in an assignment's status. It never waits for that.
func (a *agent) progressOf(ctx context.Context, assignment *berthv1.Assignment) func(node.Activity, int64, int64) {
	var resting atomic.Bool
	return func(activity node.Activity, done, total int64) {
		if resting.Swap(true) {
			return
		}
		go func() {
			defer time.AfterFunc(progressInterval, func() { resting.Store(false) })
			latest := a.assignments.Get(assignment.Name)
			if latest == nil || latest.UID != assignment.UID {
				return
			}
			_, _ = a.updateStatus(ctx, latest, func(now *berthv1.Assignment) error { // The copy goes on without it.
				s := &now.Status.Transfer
				s.Verifying, s.Done, s.Total = activity == node.Verifying, min(done, total), total
				return nil
			})
		}()
	}
}

var errUnknownStep = errors.New("this agent does not know the step of the transfer; upgrade it")
