// Package moves takes volumes and snapshots from one node to another. It serves VolumeMoves, makes them for drains, and
// lends snapshots to the nodes on which claims are restored. Package move decides the steps, and this one carries them
// out.
//
// A VolumeMove is only a request, and a display of how that stands. Anybody in its namespace may be able to write it.
// So all that decides about data is in the transfer's two assignments, which only Berth writes.
package moves

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// Sources are what this controller shares with the one that it is part of.
type Sources struct {
	// Namespace is Berth's own.
	Namespace string

	AssignmentWatch *watchcache.Source[*berthv1.Assignment]
	ClaimWatch      *watchcache.Source[*corev1.PersistentVolumeClaim]
	Nodes           *watchcache.Map[corev1.Node]
	Classes         *watchcache.Map[policy.Class]
	// PVs finds a PV by the plain name of its node.
	PVs *watchcache.Map[corev1.PersistentVolume]
	// Unscheduled has the pods that have claims and no node.
	Unscheduled *watchcache.Map[corev1.Pod]

	// Report returns a node's report, or nil.
	Report func(node string) *berthv1.Assignment
	// NodeOf returns the node in whose pools a PV's volume is, or says why there is none.
	NodeOf func(*corev1.PersistentVolume) (string, error)
	// OnlyNode returns the node that a PV's affinity names, if it can mean no other.
	OnlyNode func(*corev1.PersistentVolume) (string, error)
	// SameVolume returns the PVs that have a PV's handle.
	SameVolume func(*corev1.PersistentVolume) []*corev1.PersistentVolume
	// Storage returns a node's pools with all that is promised there, except to the given volumes.
	Storage func(node string, except ...volume.Spec) placement.Storage
	// Promise counts volumes against a node's space for a while.
	Promise func(node string, specs ...volume.Spec)
	// AwaitsVolume reports whether a claim still waits for a volume, and may get that on a node.
	AwaitsVolume func(claim berthv1.Requester, node string) bool
}

// A Controller serves moves.
type Controller struct {
	Sources
	client *api.Client
	events record.EventRecorder
	// queue has the UIDs of the moves and the claims that have transfers.
	queue  work.Queue[types.UID]
	drains work.Queue[string]

	moveWatch *watchcache.Source[*berthv1.VolumeMove]
	moves     *watchcache.Map[berthv1.VolumeMove]
	transfers *watchcache.Map[berthv1.Assignment]
	// annotated has the claims that say for themselves whether they move on a drain.
	annotated *watchcache.Map[string]

	// beginning is held from the choice of a target until its space is promised.
	beginning sync.Mutex
}

// The terms by which moves and transfers are found.
func byUID(uid types.UID) string             { return "uid " + string(uid) }
func byClaim(namespace, name string) string  { return "claim " + namespace + "/" + name }
func byPV(name string) string                { return "pv " + name }
func byVolume(id volume.ID) string           { return "volume " + string(id) }
func bySnapshot(id volume.SnapshotID) string { return "snapshot " + string(id) }
func byNode(name string) string              { return "node " + name }

func moveTerms(m *berthv1.VolumeMove) []string {
	terms := []string{byUID(m.UID), byNode(m.Status.From), byNode(m.Status.To)}
	for _, claim := range append([]string{m.Spec.Claim}, m.Status.Claims...) {
		terms = append(terms, byClaim(m.Namespace, claim))
	}
	return slices.Compact(slices.Sorted(slices.Values(terms)))
}

func pickTransfer(a *berthv1.Assignment) *berthv1.Assignment {
	if a.Spec.Task.IsTransfer() && a.Spec.Transfer != nil {
		return a
	}
	return nil
}

func transferTerms(a *berthv1.Assignment) []string {
	t := a.Spec.Transfer
	terms := []string{byUID(t.For.UID), byNode(a.Spec.Node)}
	for _, v := range t.Volumes {
		terms = append(terms, byVolume(v.ID), byPV(v.PV))
		if namespace, claim, isClaimed := strings.Cut(v.Claim, "/"); isClaimed {
			terms = append(terms, byClaim(namespace, claim))
		}
	}
	for _, s := range t.Snapshots {
		terms = append(terms, bySnapshot(s.ID))
	}
	return terms
}

// New returns a controller. Call it before the watches of the sources are started.
func New(client *api.Client, events record.EventRecorder, sources Sources) *Controller {
	c := &Controller{Sources: sources, client: client, events: events}
	c.queue, c.drains = work.New[types.UID](), work.New[string]()
	c.moveWatch = watchcache.Watch[*berthv1.VolumeMove](client.Moves(""), "")
	c.moves = watchcache.Pick(c.moveWatch, watchcache.Whole, moveTerms)
	c.transfers = watchcache.Pick(sources.AssignmentWatch, pickTransfer, transferTerms)
	c.annotated = watchcache.Pick(sources.ClaimWatch, pickAnnotation, nil)

	c.moves.OnChange(func(old, now *berthv1.VolumeMove) {
		if old == nil || now == nil || now.DeletionTimestamp != nil ||
			!reflect.DeepEqual(old.Status.Rejected, now.Status.Rejected) {
			c.queue.Add(cmp.Or(now, old).UID)
		}
		if now == nil {
			c.queueDrains()
		}
	})
	c.transfers.OnChange(func(old, now *berthv1.Assignment) {
		if c.queue.Add(cmp.Or(now, old).Spec.Transfer.For.UID); now == nil {
			c.queuePending()
		}
	})
	c.annotated.OnChange(func(_, _ *string) { c.queueDrains() })
	c.Nodes.OnChange(c.nodeChanged)
	c.Unscheduled.OnChange(func(old, now *corev1.Pod) {
		pod := cmp.Or(now, old)
		for _, claim := range objects.ClaimNames(pod) {
			c.queueMoves(c.moves.Find(byClaim(pod.Namespace, claim)))
		}
		if old == nil {
			c.queueDrains()
		}
	})
	return c
}

func (c *Controller) nodeChanged(old, now *corev1.Node) {
	if reflect.DeepEqual(old, now) {
		return
	}
	name := cmp.Or(now, old).Name
	c.drains.Add(name)
	c.queueMoves(c.moves.Find(byNode(name)))
	for _, a := range c.transfers.Find(byNode(name)) {
		c.queue.Add(a.Spec.Transfer.For.UID)
	}
	c.queuePending()
}

func (c *Controller) queueMoves(moves []*berthv1.VolumeMove) {
	for _, m := range moves {
		c.queue.Add(m.UID)
	}
}

func (c *Controller) queuePending() {
	c.queueMoves(slices.DeleteFunc(c.moves.All(), func(m *berthv1.VolumeMove) bool {
		return m.Status.Phase != berthv1.MovePending
	}))
}

// Run runs the controller until the context ends. The caches of its sources must be full.
func (c *Controller) Run(ctx context.Context) {
	if watchcache.Await(ctx, c.moveWatch.Start(ctx)) != nil {
		c.queue.ShutDown()
		c.drains.ShutDown()
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { c.drains.Run(ctx, "node", c.syncDrain) })
	c.queue.Run(ctx, "move", c.sync)
	wg.Wait()
}

// sync does whatever the transfers of one move or one claim need, and begins the next try of a move that has none.
func (c *Controller) sync(ctx context.Context, uid types.UID) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var m *berthv1.VolumeMove
	if found := c.moves.Find(byUID(uid)); len(found) > 0 {
		m = found[0]
	}
	var errs []error
	var hasCurrent, isBusy bool
	for _, t := range c.transfersFor(uid) {
		if m != nil && t.ID == tryID(m) && !m.Status.Phase.Ended() {
			t.move, hasCurrent = m, true
		}
		isBusy = isBusy || !t.isAbandoned()
		errs = append(errs, t.sync(ctx))
	}
	switch {
	case m == nil, hasCurrent && m.DeletionTimestamp == nil:
	case m.DeletionTimestamp != nil || m.Status.Phase.Ended():
		if !isBusy {
			errs = append(errs, c.retire(ctx, m))
		}
	default:
		errs = append(errs, c.begin(ctx, m))
	}
	return errors.Join(errs...)
}

// keepEndedFor is how long a move that has ended can still be looked at.
const keepEndedFor = 24 * time.Hour

// retire lets a move go that has nothing more to do.
func (c *Controller) retire(ctx context.Context, m *berthv1.VolumeMove) error {
	moves := c.client.Moves(m.Namespace)
	left := keepEndedFor
	if ended := meta.FindStatusCondition(m.Status.Conditions, berthv1.MoveProgressing); ended != nil {
		left -= time.Since(ended.LastTransitionTime.Time)
	}
	if left <= 0 {
		return api.Remove(ctx, moves, m)
	}
	c.queue.AddAfter(m.UID, left)
	_, err := api.Patch(ctx, moves, m, func(m *berthv1.VolumeMove) {
		api.SetFinalizer(m, api.Finalizer, false)
	})
	return api.IgnoreNotFound(err)
}

// IsMoving reports whether a move has a volume, so that it must not be erased.
func (c *Controller) IsMoving(id volume.ID) bool { return len(c.active(byVolume(id))) > 0 }

// IsSealed reports whether a volume is between two nodes, so that neither can work on it.
func (c *Controller) IsSealed(id volume.ID) bool {
	return slices.ContainsFunc(c.active(byVolume(id)), func(t *transfer) bool {
		return t.Step == berthv1.StepSeal || t.Step == berthv1.StepSwitch
	})
}

// IsMovingSnapshot reports whether a move has a snapshot, so that it is not certain which node would have to erase it.
func (c *Controller) IsMovingSnapshot(id volume.SnapshotID) bool {
	return slices.ContainsFunc(c.active(bySnapshot(id)), func(t *transfer) bool { return !t.KeepsSource })
}

// active returns the transfers that have a term, and that are not abandoned.
func (c *Controller) active(term string) []*transfer {
	return slices.DeleteFunc(c.pair(c.transfers.Find(term)), (*transfer).isAbandoned)
}

func (c *Controller) isReady(name string) bool {
	node := c.Nodes.Get(name)
	return node != nil && api.Ready(node)
}
