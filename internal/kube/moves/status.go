package moves

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file says in a VolumeMove's status what it is doing, or what it waits for.

// agentPatience is how long an agent may be silent before that is worth a word.
const agentPatience = 15 * time.Second

// isRetried reports whether an error only says that something has changed since it was read.
func isRetried(err error) bool { return apierrors.IsConflict(err) }

// hasSwitched reports whether an earlier try of a move has left its volumes on a node where their pod cannot run.
func hasSwitched(m *berthv1.VolumeMove) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, berthv1.MoveSwitched) &&
		slices.Contains(m.Status.Rejected, m.Status.From)
}

// A display is what a move's status is to say.
type display struct {
	phase   berthv1.MovePhase
	message string
	// isWaiting is set if the message names something that somebody has to see to.
	isWaiting bool
	// also, if not nil, makes further changes.
	also func(*berthv1.MoveStatus)
}

func setCondition(s *berthv1.MoveStatus, kind string, holds bool, reason, message string) {
	status := map[bool]metav1.ConditionStatus{true: metav1.ConditionTrue, false: metav1.ConditionFalse}[holds]
	meta.SetStatusCondition(
		&s.Conditions,
		metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message},
	)
}

// display stores a move's status, and raises an event if there is news.
func (c *Controller) display(ctx context.Context, m *berthv1.VolumeMove, d display) error {
	_, err := api.Patch(ctx, c.client.Moves(m.Namespace), m, func(m *berthv1.VolumeMove) {
		s, reason := &m.Status, string(d.phase)
		if s.Phase, s.Message = d.phase, d.message; d.also != nil {
			d.also(s)
		}
		if d.phase.Ended() { // Its time then says when the move ended.
			meta.RemoveStatusCondition(&s.Conditions, berthv1.MoveProgressing)
		}
		if d.isWaiting {
			setCondition(s, berthv1.MoveProgressing, false, "Waiting", d.message)
		} else {
			setCondition(s, berthv1.MoveProgressing, !d.phase.Ended(), reason, "")
		}
		switched := d.phase == berthv1.MoveCleaningUp || d.phase == berthv1.MoveSucceeded
		setCondition(
			s,
			berthv1.MoveSwitched,
			switched || meta.IsStatusConditionTrue(s.Conditions, berthv1.MoveSwitched),
			reason,
			"",
		)
		setCondition(s, berthv1.MoveComplete, d.phase == berthv1.MoveSucceeded, reason, "")
	}, "status")
	if err != nil {
		return api.IgnoreNotFound(err)
	}
	if isBad := d.isWaiting || d.phase == berthv1.MoveFailed; isBad && d.message != m.Status.Message {
		c.events.Event(m, corev1.EventTypeWarning, objects.ReasonMoveHeldUp, d.message)
	} else if d.phase != m.Status.Phase {
		c.events.Event(m, corev1.EventTypeNormal, objects.ReasonMoving, d.message)
	}
	return nil
}

// end gives a move its last phase. What is left of its transfer is then undone.
func (t *transfer) end(ctx context.Context, phase berthv1.MovePhase, message string) error {
	slog.Info("a move has ended", "move", t.For.Namespace+"/"+t.For.Name, "phase", phase, "reason", message)
	if phase == berthv1.MoveFailed && t.Source != t.Target {
		message += "; nothing has left node " + t.Source
	}
	m := t.move
	t.move = nil
	return t.c.display(ctx, m, display{phase: phase, message: message, also: t.describe})
}

// reject gives the target up. The move then begins another try, and what is left of this one is undone.
func (t *transfer) reject(ctx context.Context, why string) error {
	m := t.move
	t.move = nil
	return t.c.display(ctx, m, display{
		phase: berthv1.MovePending, message: why + "; another node is chosen", isWaiting: true,
		also: func(s *berthv1.MoveStatus) {
			s.LastRejection, s.WhyRejected = metav1.Now(), why
			if s.Rejected, s.To = append(s.Rejected, t.Target), ""; t.Step == berthv1.StepRelease {
				s.From = t.Target
				setCondition(s, berthv1.MoveSwitched, true, string(berthv1.MovePending), "")
			}
		},
	})
}

// withdraw deletes a move that was made for a drain or an evacuation.
func (c *Controller) withdraw(ctx context.Context, m *berthv1.VolumeMove, reason string) error {
	slog.Info("cancelling a move", "move", m.Namespace+"/"+m.Name, "reason", reason)
	return api.IgnoreNotFound(c.client.Moves(m.Namespace).Delete(ctx, m.Name, api.IfUnchanged(m)))
}

// describe fills in a move's nodes, claims and progress.
func (t *transfer) describe(s *berthv1.MoveStatus) {
	s.From, s.To, s.Claims = t.Source, t.Target, t.claims()
	if t.record == nil {
		return
	}
	s.Progress = berthv1.MoveProgress{Rounds: t.record.Status.Transfer.Rounds, Sent: t.record.Status.Transfer.Received}
	if answer := cmp.Or(t.source, t.record).Status.Transfer; t.isCopying() {
		s.Progress.Done, s.Progress.Total = answer.Done, answer.Total
	}
}

func (t *transfer) isCopying() bool {
	return (t.Step == berthv1.StepCopy || t.Step == berthv1.StepSeal) && t.record.Status.Transfer.Reached != t.Epoch
}

func (t *transfer) isVerifying() bool {
	return t.isCopying() && t.source != nil && t.source.Status.Transfer.Verifying
}

// show displays how a transfer stands. Waits, if not empty, is what somebody has to see to.
func (t *transfer) show(ctx context.Context, s *sighting, waits string) error {
	if t.move == nil || t.record == nil {
		return nil
	}
	d := display{also: t.describe}
	d.phase, d.message = t.activity(s)
	if waits = cmp.Or(t.trouble(), waits); waits != "" {
		d.message, d.isWaiting = waits, true
	}
	return t.c.display(ctx, t.move, d)
}

func (t *transfer) activity(s *sighting) (berthv1.MovePhase, string) {
	stopping := slices.IndexFunc(s.Pods, func(p move.Pod) bool { return p.Holds })
	switch {
	case t.Step == berthv1.StepCopy && !t.isCopying() && s.OnDrain:
		return berthv1.MoveCopying, "node " + t.Target + " has a copy, and keeps it current until the drain"
	case t.Step == berthv1.StepCopy && t.isVerifying():
		return berthv1.MoveCopying, "its copy on node " + t.Target + " is being verified"
	case t.Step == berthv1.StepCopy:
		return berthv1.MoveCopying, "it is being copied to node " + t.Target
	case t.Step == berthv1.StepSeal && stopping >= 0 && s.TargetIsAway:
		return berthv1.MoveStopping, "its pod runs on until node " + t.Target + " is ready for the last round"
	case t.Step == berthv1.StepSeal && stopping >= 0:
		return berthv1.MoveStopping, "it waits for pod " + s.pods[stopping].Name + " to stop"
	case t.Step == berthv1.StepSeal:
		return berthv1.MoveStopping, "no pod can use it while the rest is copied to node " + t.Target
	case t.Step == berthv1.StepSwitch:
		return berthv1.MoveSwitching, "the copy on node " + t.Target + " is becoming the volume"
	case t.Step == berthv1.StepRelease && t.source == nil && t.HasPods:
		return berthv1.MoveCleaningUp, "it is on node " + t.Target + ", and waits for its pod to be scheduled there"
	case t.Step == berthv1.StepRelease:
		return berthv1.MoveCleaningUp, "it is on node " + t.Target + ", and node " + t.Source + " erases the old copy"
	}
	return berthv1.MoveCancelling, "it stays on node " + t.Source + ", and node " + t.Target + " erases its copy"
}

// trouble says why an agent does not get its step done, or returns "".
func (t *transfer) trouble() string {
	for _, a := range []*berthv1.Assignment{t.source, t.record} {
		if a == nil || a == t.source && t.Step == berthv1.StepSwitch {
			continue
		}
		node, isDone := a.Spec.Node, a.Status.Transfer.Reached == a.Spec.Transfer.Epoch
		isNeeded := !isDone || !move.Step(t.Step).Ends()
		mayBeInRound := a == t.record && t.isCopying() && a.Status.ObservedGeneration != 0 // It answers after that.
		switch {
		case !isNeeded:
		case t.c.Nodes.Get(node) == nil && a == t.source && t.isCopying():
			return "it waits for node " + node + ", which has its data and no longer exists; " +
				"what has been copied to node " + t.Target + " is kept until this move is deleted"
		case t.c.Nodes.Get(node) == nil:
			return "it waits for node " + node + ", which no longer exists"
		case !t.c.isReady(node):
			return "it waits for node " + node + ", which is not Ready"
		case a.Outcome() == berthv1.Failed, a.Outcome() == berthv1.NoSpace:
			return fmt.Sprintf("the agent on node %s tries again, after this error: %s", node, a.Status.Message)
		case a.Outcome() == berthv1.Pending && !mayBeInRound && time.Since(t.Since.Time) > agentPatience:
			return "the agent on node " + node + " does not answer; see whether its berth-node pod runs"
		case a == t.source && t.isCopying() && addressOf(t.c.Nodes.Get(node)) == "":
			return "node " + node + " has no IP address in its status"
		}
	}
	return ""
}

// progress describes how far a copy is, as the end of a sentence.
func (t *transfer) progress() string {
	if t.source == nil || t.source.Status.Transfer.Total == 0 {
		return ""
	}
	answer := t.source.Status.Transfer
	return " (" + volume.FormatSize(answer.Done) + " of " + volume.FormatSize(answer.Total) + ")"
}
