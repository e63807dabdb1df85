package agent

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/transport"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// sealInterval is how often a source looks whether the pods have gone. It also looks after each unmount.
const sealInterval = 5 * time.Second

// send carries out the task Send. The target's requests are answered between its runs.
func (t *transfer) send(ctx context.Context) (err error) {
	sender := &node.Sender{Manager: t.m, Handover: t.handover(t.Target)}
	switch t.Step {
	case berthv1.StepCopy:
		err = t.serve(ctx, sender, 0)
	case berthv1.StepSeal:
		err = t.serve(ctx, sender, t.Epoch)
	case berthv1.StepRelease:
		t.endpoint.Revoke(sender.ID)()
		err = sender.Erase(ctx)
	case berthv1.StepUndo:
		t.endpoint.Revoke(sender.ID)()
		err = sender.Keep(ctx)
	default:
		err = errUnknownStep
	}
	if err == nil {
		t.status.Reached = t.Epoch
	}
	return err
}

// serve holds the volumes, seals them if the epoch is not 0, and lets the target copy them.
func (t *transfer) serve(ctx context.Context, sender *node.Sender, sealAt int64) error {
	users, err := sender.Hold(ctx, sealAt)
	if err != nil {
		return err
	}
	t.status.Users = nil
	for _, pod := range users {
		t.status.Users = append(t.status.Users, types.UID(pod.UID))
		t.tasks.AddAfter(t.assignment.Name, sealInterval)
	}
	sender.Progress = t.progressOf(context.WithoutCancel(ctx), t.assignment)
	port, err := t.endpoint.Grant(ctx, sender.ID, transport.Key(t.Peer.Key), sender)
	t.status.Port = int32(port)
	if ctx.Err() != nil && t.assignments.Get(t.assignment.Name) == nil { // It was deleted just before the grant.
		t.endpoint.Revoke(sender.ID)
	}
	return err
}

// queueSealOf queues the task that may be waiting for a volume's pods to go.
func (a *agent) queueSealOf(id volume.ID) {
	isIt := func(v berthv1.TransferVolume) bool { return v.ID == id }
	for _, assignment := range a.assignments.All() {
		t := assignment.Spec.Transfer
		if assignment.Spec.Task == berthv1.Send && t != nil && t.Step == berthv1.StepSeal &&
			slices.ContainsFunc(t.Volumes, isIt) {
			a.tasks.Add(assignment.Name)
		}
	}
}
