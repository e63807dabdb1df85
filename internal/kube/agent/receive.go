package agent

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/transport"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/node"
)

// receive carries out the task Receive. A run makes at most one round, and queues the next.
func (t *transfer) receive(ctx context.Context) (err error) {
	receiver := &node.Receiver{Manager: t.m, Handover: t.handover(t.Source), Order: string(t.assignment.UID)}
	switch t.Step {
	case berthv1.StepCopy, berthv1.StepSeal:
		return t.pull(ctx, receiver)
	case berthv1.StepSwitch, berthv1.StepRelease:
		err = t.accept(ctx, receiver)
	case berthv1.StepUndo:
		err = receiver.Drop(ctx)
	default:
		err = errUnknownStep
	}
	if err == nil {
		t.status.Reached = t.Epoch
	}
	return err
}

func (t *transfer) pull(ctx context.Context, receiver *node.Receiver) error {
	isSealing := t.Step == berthv1.StepSeal
	hasAll := t.status.Reached == t.Epoch && (isSealing || len(t.Volumes) == 0)
	if hasAll || t.Peer.Address == "" { // A change to the spec queues it again.
		return nil
	}
	peer := t.endpoint.Reach(receiver.ID, transport.Peer{
		Node: t.Source, Address: t.Peer.Address, Key: transport.Key(t.Peer.Key),
	})
	if isSealing {
		round, err := receiver.Round(ctx, peer, t.Epoch)
		if t.status.Received += round.Bytes; err != nil {
			t.status.NextRound = nil // If the pods are let in again, only a new round shows that it has caught up.
			return err
		} else if round.Final {
			t.status.Rounds, t.status.LastRound, t.status.Reached = t.status.Rounds+1, round.Bytes, t.Epoch
			return nil
		}
		t.tasks.Add(t.assignment.Name) // The source has kept that round waiting for a while already.
	}
	if next := t.status.NextRound; next != nil && time.Now().Before(next.Time) {
		if !isSealing {
			t.status.Reached = t.Epoch
			t.tasks.AddAfter(t.assignment.Name, time.Until(next.Time))
		}
		return nil
	}
	return t.copyWhileInUse(ctx, receiver, peer)
}

// copyWhileInUse makes a round that is not the last.
func (t *transfer) copyWhileInUse(ctx context.Context, receiver *node.Receiver, peer node.Peer) error {
	start, s := time.Now(), &t.status
	round, err := receiver.Round(ctx, peer, 0)
	if s.Received += round.Bytes; err != nil {
		return err
	}
	caughtUp := len(t.Volumes) == 0 || move.CaughtUp(s.Rounds+1, round.Bytes, s.LastRound)
	s.Rounds, s.LastRound, s.NextRound = s.Rounds+1, round.Bytes, nil
	if !caughtUp {
		t.tasks.Add(t.assignment.Name)
		return nil
	}
	pause := move.Pause(time.Since(start))
	s.NextRound = new(metav1.NewTime(time.Now().Add(pause)))
	t.tasks.AddAfter(t.assignment.Name, pause)
	if t.Step == berthv1.StepCopy {
		s.Reached = t.Epoch
	}
	return nil
}

// accept makes the copies the volumes. The switch is the write of Accepted, which is conditional on the step. So the
// controller cannot also undo the transfer, and nothing uses a copy before that is certain.
func (t *transfer) accept(ctx context.Context, receiver *node.Receiver) error {
	if !t.status.Accepted {
		if err := receiver.Commit(ctx, t.status.Reached); err != nil {
			return err
		}
		if _, err := t.updateStatus(ctx, t.assignment, func(now *berthv1.Assignment) error {
			if now.Spec.Transfer == nil || now.Spec.Transfer.Epoch != t.Epoch {
				return errSuperseded
			}
			now.Status.Transfer.Accepted = true
			return nil
		}); err != nil {
			return err
		}
	}
	return receiver.Open(ctx)
}
