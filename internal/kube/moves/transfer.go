package moves

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/volume"
)

// This file writes the two assignments of a transfer.

// A transfer is one try, as the caches show it.
type transfer struct {
	c *Controller
	// Transfer is that of the record, or of the source if there is no record.
	*berthv1.Transfer
	// record is the target's assignment. One of the two may be nil.
	record, source *berthv1.Assignment
	// move is nil unless this is the present try of a VolumeMove.
	move *berthv1.VolumeMove
}

// tryID names a move's present try.
func tryID(m *berthv1.VolumeMove) string {
	return volume.Digest(24, string(m.UID), strconv.Itoa(len(m.Status.Rejected)))
}

func assignmentName(task berthv1.Task, id string) string {
	return strings.ToLower(string(task)) + "-" + id
}

func (c *Controller) transfersFor(uid types.UID) []*transfer {
	return c.pair(c.transfers.Find(byUID(uid)))
}

// pair returns the transfers that some assignments belong to.
func (c *Controller) pair(assignments []*berthv1.Assignment) (transfers []*transfer) {
	for _, a := range assignments {
		id := a.Spec.Transfer.ID
		if slices.ContainsFunc(transfers, func(t *transfer) bool { return t.ID == id }) {
			continue
		}
		get := func(task berthv1.Task) *berthv1.Assignment { return c.transfers.Get(assignmentName(task, id)) }
		t := &transfer{c: c, record: cmp.Or(get(berthv1.Receive), get(berthv1.Import)), source: get(berthv1.Send)}
		if latest := cmp.Or(t.record, t.source); latest != nil {
			t.Transfer = latest.Spec.Transfer
			transfers = append(transfers, t)
		}
	}
	return transfers
}

// isAbandoned reports whether all that is left of a transfer is a copy to erase, on a node that may never return.
func (t *transfer) isAbandoned() bool {
	if t.record == nil {
		return move.Step(t.Step).Ends() && t.c.Nodes.Get(t.Source) == nil
	}
	sourceIsDone := t.source == nil || t.c.Nodes.Get(t.Source) == nil
	return t.Step == berthv1.StepUndo && sourceIsDone && !t.c.isReady(t.Target) && t.record.Spec.Task != berthv1.Import
}

// create stores the record of a new transfer. It fails if one of the agents lacks the feature.
func (c *Controller) create(ctx context.Context, task berthv1.Task, t *berthv1.Transfer) error {
	if err := c.checkAgent(t.Source); err != nil {
		return err
	}
	t.Step, t.Epoch, t.Since = berthv1.StepCopy, 1, metav1.Now()
	slog.Info("beginning a transfer", "id", t.ID, "for", t.For.Namespace+"/"+t.For.Name,
		"from", t.Source, "to", t.Target)
	return c.assign(ctx, task, t.Target, t)
}

func (c *Controller) checkAgent(node string) error {
	return berthv1.CheckFeatures(c.Report(node), node, []berthv1.Feature{berthv1.FeatureTransfers})
}

func (c *Controller) assign(ctx context.Context, task berthv1.Task, node string, t *berthv1.Transfer) error {
	a := &berthv1.Assignment{Spec: berthv1.Spec{Node: node, Task: task, Transfer: t}}
	a.Name = assignmentName(task, t.ID)
	_, err := c.client.Assign(ctx, c.Report(node), a)
	return api.IgnoreExists(err)
}

// change writes to one of the transfer's assignments, on condition that it is still as it was read, answer and all.
func (t *transfer) change(ctx context.Context, a **berthv1.Assignment, change func(*berthv1.Transfer)) error {
	changed, err := t.c.client.Reassign(
		ctx,
		t.c.Report((*a).Spec.Node),
		*a,
		func(s *berthv1.Spec) { change(s.Transfer) },
	)
	if err == nil {
		*a = changed
		t.Transfer = cmp.Or(t.record, t.source).Spec.Transfer
	}
	return err
}

// advance takes the record to a step. Also, if not nil, makes further changes in the same write.
func (t *transfer) advance(ctx context.Context, to berthv1.Step, also func(*berthv1.Transfer)) error {
	slog.Info("taking a transfer to its next step", "id", t.ID, "step", to)
	return t.change(ctx, &t.record, func(record *berthv1.Transfer) {
		record.Step, record.Epoch, record.Since = to, record.Epoch+1, metav1.Now()
		if also != nil {
			also(record)
		}
	})
}

func (t *transfer) tellSource(ctx context.Context, action move.Action) error {
	if t.record == nil { // The cache may not show the record yet.
		record, err := api.Fetch(ctx, t.c.client.Assignments, assignmentName(berthv1.Receive, t.ID))
		if record != nil || err != nil {
			return err
		}
	}
	if t.source == nil {
		order := t.DeepCopy()
		order.Step, order.Epoch = berthv1.Step(action.Step), action.Epoch
		order.Peer = berthv1.Peer{Key: t.record.Status.Transfer.Key}
		return t.c.assign(ctx, berthv1.Send, t.Source, order)
	}
	return t.change(ctx, &t.source, func(order *berthv1.Transfer) {
		order.Step, order.Epoch, order.Since = berthv1.Step(action.Step), action.Epoch, metav1.Now()
	})
}

// introduce tells each agent the other's key, which changes when that one is restarted. The source's address comes from
// its Node, so that no agent can have another connect to a place of its choosing.
func (t *transfer) introduce(ctx context.Context) error {
	if t.record == nil || t.source == nil || t.Step != berthv1.StepCopy && t.Step != berthv1.StepSeal {
		return nil
	}
	target := berthv1.Peer{Key: t.record.Status.Transfer.Key}
	if t.source.Spec.Transfer.Peer != target {
		return t.change(ctx, &t.source, func(order *berthv1.Transfer) { order.Peer = target })
	}
	answer, host := t.source.Status.Transfer, addressOf(t.c.Nodes.Get(t.Source))
	isServing := target.Key != "" && t.source.Outcome() == berthv1.Done && answer.Port != 0
	if !isServing || host == "" {
		return nil
	}
	source := berthv1.Peer{Key: answer.Key, Address: net.JoinHostPort(host, strconv.Itoa(int(answer.Port)))}
	return t.change(ctx, &t.record, func(record *berthv1.Transfer) { record.Peer = source })
}

// addressOf returns the address at which other nodes reach one, or "". The node may be nil.
func addressOf(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, a := range node.Status.Addresses {
			if a.Type == kind {
				return a.Address
			}
		}
	}
	return ""
}

// orderOf returns an assignment, which may be nil, as package move sees it.
func orderOf(a *berthv1.Assignment) *move.Order {
	if a == nil {
		return nil
	}
	t, answer := a.Spec.Transfer, a.Status.Transfer
	return &move.Order{Step: move.Step(t.Step), Epoch: t.Epoch, Reached: answer.Reached, Accepted: answer.Accepted}
}

// The shortest and the longest time between two looks at a transfer.
const soonest, latest = 100 * time.Millisecond, 5 * time.Second

// lookAgain queues the transfer for what no watch shows, which is mostly its pods. A step that has just begun may have
// a pod waiting, and so is looked at more often.
func (t *transfer) lookAgain() {
	pause := latest
	if t.Step != berthv1.StepCopy {
		pause = min(max(time.Since(t.Since.Time)/10, soonest), latest)
	}
	t.c.queue.AddAfter(t.For.UID, pause)
}
