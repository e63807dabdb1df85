package moves

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// This file lends a snapshot to the node on which a claim is to be made from it. The copy goes once the claim has its
// volume, or no longer waits for that node.

// A Loan asks for a claim's source to be copied from one node to a pool of another.
type Loan struct {
	Claim          *corev1.PersistentVolumeClaim
	Source         volume.Source
	From, To, Pool string
}

func loanID(claim *corev1.PersistentVolumeClaim, node string) string {
	return volume.Digest(24, string(claim.UID), "lent to", node)
}

// LentSnapshot returns the id that the copy of a claim's source has on a node.
func LentSnapshot(claim *corev1.PersistentVolumeClaim, node string) volume.SnapshotID {
	return volume.SnapshotIDFor("loan", loanID(claim, node))
}

// Borrower returns the node to which a claim's source is being lent, or "".
func (c *Controller) Borrower(claim *corev1.PersistentVolumeClaim) string {
	for _, t := range c.transfersFor(claim.UID) {
		if t.Step == berthv1.StepCopy && c.isReady(t.Target) {
			return t.Target
		}
	}
	return ""
}

// ErrUnderWay is the kind of error with which Borrow says how far its copy is.
var ErrUnderWay = errors.New("the copy is under way")

// Borrow succeeds once the copy is there, as [LentSnapshot]. Otherwise its error says what the claim waits for.
func (c *Controller) Borrow(ctx context.Context, l Loan) error {
	id := loanID(l.Claim, l.To)
	underWay := func(progress string) error {
		return volume.Errorf(
			ErrUnderWay,
			"its source is being copied from node %s to node %s%s",
			l.From,
			l.To,
			progress,
		)
	}
	lent := LentSnapshot(l.Claim, l.To)
	s := berthv1.TransferSnapshot{ID: l.Source.Snapshot, Of: l.Source.Volume, As: lent, Pool: l.Pool}
	if s.Of != "" {
		s.ID = lent
	}
	for _, t := range c.transfersFor(l.Claim.UID) {
		switch {
		case t.ID != id:
			continue
		case t.record == nil || t.Step != berthv1.StepCopy:
			return underWay("")
		case t.Snapshots[0] != s, t.isCopying() && t.Source != l.From: // The source has been made anew, or has moved.
			return errors.Join(underWay(""), t.advance(ctx, berthv1.StepUndo, nil))
		case !t.isCopying():
			return nil
		case t.record.Outcome() == berthv1.NoSpace:
			return volume.Errorf(
				volume.ErrNoSpace,
				"node %s has no room for a copy of its source: %s",
				l.To,
				t.record.Status.Message,
			)
		case t.trouble() != "":
			return errors.New(underWay("").Error() + ", but " + t.trouble())
		}
		return underWay(t.progress())
	}
	if err := c.create(ctx, berthv1.Receive, &berthv1.Transfer{
		ID: id, For: requesterOf(l.Claim), Source: l.From, Target: l.To, KeepsSource: true,
		Snapshots: []berthv1.TransferSnapshot{s},
	}); err != nil {
		return err
	}
	return underWay("")
}
