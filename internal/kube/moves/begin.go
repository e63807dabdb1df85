package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/volume"
)

// This file begins a try of a move: it waits for the move's turn, chooses the target and stores the record.

// mostCopies is how many moves may be making their first copies to or from one node.
const mostCopies = 4

// These are the kinds of error of a move that does not begin, although nothing is wrong.
var (
	errArrived = errors.New("it is where it was asked to be")
	errQueued  = errors.New("it waits for other moves")
)

func (c *Controller) begin(ctx context.Context, m *berthv1.VolumeMove) error {
	// The cache may show the end of the last try before it shows what the move has said of that.
	if current, err := api.IsCurrent(ctx, c.client.Moves(m.Namespace), m); !current {
		c.queue.AddAfter(m.UID, 100*time.Millisecond)
		return err
	}
	m, err := api.Patch(ctx, c.client.Moves(m.Namespace), m, func(m *berthv1.VolumeMove) {
		api.SetFinalizer(m, api.Finalizer, true)
	})
	if err != nil {
		return api.IgnoreNotFound(err)
	}
	var load *cargo
	if m.Spec.Class != "" {
		err = c.beginImport(ctx, m)
	} else if load, err = c.cargoOf(ctx, m); err == nil {
		if why := c.whyUnwanted(ctx, m, load.source, load.pvs); why != "" {
			return c.withdraw(ctx, m, why)
		}
		err = c.beginTransfer(ctx, m, load)
	}
	if err == nil {
		return nil
	}
	d := display{phase: berthv1.MovePending, message: err.Error(), isWaiting: !errors.Is(err, errQueued)}
	if errors.Is(err, errArrived) {
		d.phase, d.isWaiting = berthv1.MoveSucceeded, false
	} else if errors.Is(err, volume.ErrRefused) {
		d.phase, d.isWaiting = berthv1.MoveFailed, false
	}
	if load != nil {
		d.also = func(s *berthv1.MoveStatus) { s.From, s.Claims = load.source, load.claimNames() }
	}
	// No watch shows most of what it may wait for, and somebody is most likely to see to that at first.
	c.queue.AddAfter(m.UID, min(max(time.Since(m.CreationTimestamp.Time)/10, 2*time.Second), 30*time.Second))
	return c.display(ctx, m, d)
}

func (load *cargo) claimNames() (names []string) {
	for _, claim := range load.claims {
		names = append(names, claim.Name)
	}
	return names
}

func requesterOf(object metav1.Object) berthv1.Requester {
	return berthv1.Requester{Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}

func (c *Controller) beginTransfer(ctx context.Context, m *berthv1.VolumeMove, load *cargo) (err error) {
	t := &berthv1.Transfer{ID: tryID(m), For: requesterOf(m), Source: load.source}
	if t.Volumes, err = c.volumes(load); err != nil {
		return err
	}
	for _, s := range load.snapshots {
		t.Snapshots = append(t.Snapshots, berthv1.TransferSnapshot{ID: s.ID, As: s.ID, Pool: s.Pool})
	}
	c.beginning.Lock()
	defer c.beginning.Unlock()
	if err := c.checkTurn(t); err != nil {
		return err
	}
	if hasArrived(m, load) {
		return volume.Errorf(errArrived, "it is on node %s already", load.source)
	}
	specs := spaceFor(t, load)
	if t.Target, err = c.chooseTarget(ctx, m, load, specs); err != nil {
		return err
	}
	if err := c.create(ctx, berthv1.Receive, t); err != nil {
		return err
	}
	c.Promise(t.Target, specs...)
	c.awaitCache(ctx, assignmentName(berthv1.Receive, t.ID))
	return nil
}

// hasArrived reports whether a move's cargo is where it was asked to be, or where its pod runs after a first try.
func hasArrived(m *berthv1.VolumeMove, load *cargo) bool {
	if hasSwitched(m) {
		return !slices.ContainsFunc(load.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	}
	from := cmp.Or(m.Spec.From, m.Status.From)
	wasTakenAlong := from != "" && from != load.source && m.Spec.To == ""
	return m.Spec.To == load.source || wasTakenAlong
}

// awaitCache waits for a moment until a new record can be seen, so that the next move counts it. The agents refuse a
// second move of one volume in any case.
func (c *Controller) awaitCache(ctx context.Context, name string) {
	for deadline := time.Now().Add(time.Second); c.transfers.Get(name) == nil && ctx.Err() == nil; {
		if time.Sleep(5 * time.Millisecond); time.Now().After(deadline) {
			return
		}
	}
}

// checkTurn fails while another transfer has any of the cargo, or the source is busy or away.
func (c *Controller) checkTurn(t *berthv1.Transfer) error {
	var others []*transfer
	for _, v := range t.Volumes {
		others = append(others, c.active(byVolume(v.ID))...)
	}
	for _, s := range t.Snapshots {
		others = append(others, c.active(bySnapshot(s.ID))...)
	}
	switch {
	case len(others) > 0 && others[0].For.UID == t.For.UID:
		return volume.Errorf(errQueued, "it waits until its try with node %s has been cleaned up", others[0].Target)
	case len(others) > 0 && others[0].KeepsSource:
		return volume.Errorf(errQueued, "it waits until a claim has been restored from one of its snapshots")
	case len(others) > 0:
		return c.queueBehind(others[0])
	case c.Nodes.Get(t.Source) == nil:
		return refuse("its data is on node %s, which no longer exists", t.Source)
	case !c.isReady(t.Source):
		return fmt.Errorf("it waits for node %s, which has its data and is not Ready", t.Source)
	}
	return errors.Join(c.checkAgent(t.Source), c.checkNotBusy(t.Source))
}

// queueBehind returns the error of a move that must wait for another, and passes on what holds that one up.
func (c *Controller) queueBehind(other *transfer) error {
	for _, m := range c.moves.Find(byUID(other.For.UID)) {
		if waits := m.WaitsFor(); waits != "" {
			return fmt.Errorf("the move %s has the same data, and is held up: %s", m.Name, waits)
		}
	}
	return volume.Errorf(errQueued, "it waits for the move %s, which has the same data", other.For.Name)
}

func (c *Controller) checkNotBusy(node string) error {
	copying := slices.DeleteFunc(c.active(byNode(node)), func(t *transfer) bool {
		return t.record == nil || !t.isCopying() || t.trouble() != ""
	})
	if len(copying) >= mostCopies {
		return volume.Errorf(errQueued, "it waits for its turn, since node %s is making %d copies", node, len(copying))
	}
	return nil
}

// spaceFor returns the volumes for which the target must have room. All snapshots of one volume count as the largest.
func spaceFor(t *berthv1.Transfer, load *cargo) (specs []volume.Spec) {
	for _, v := range t.Volumes {
		specs = append(specs, api.SpecFromV1(v.VolumeSpec))
	}
	largest := map[volume.ID]volume.Spec{}
	for _, s := range load.snapshots {
		id := "snapshots-of-" + s.Volume
		largest[id] = volume.Spec{
			ID: id, Driver: volume.Bounded, Block: true, Options: map[string]string{"pool": s.Pool},
			Size: max(s.Capacity, largest[id].Size),
		}
	}
	return slices.AppendSeq(specs, maps.Values(largest))
}

// chooseTarget returns the node with most room, among those that can take the cargo and run its pods.
func (c *Controller) chooseTarget(
	ctx context.Context, m *berthv1.VolumeMove, load *cargo, specs []volume.Spec,
) (string, error) {
	wanted := m.Spec.To
	if hasSwitched(m) {
		wanted = ""
	} else if wanted != "" && c.Nodes.Get(wanted) == nil {
		return "", refuse("there is no node %s; %s", wanted, volume.Suggest(wanted, c.Nodes.Keys()))
	}
	var nodes []placement.Node
	for _, node := range c.Nodes.All() {
		if node.Name != load.source && (wanted == "" || node.Name == wanted) {
			nodes = append(nodes, placement.Node{Object: node, Storage: c.Storage(node.Name, specs...)})
		}
	}
	neighbours, err := c.neighbours(ctx, load.pods)
	if err != nil {
		return "", err
	}
	// Without a pod, the volumes go where an ordinary one could follow them. The user may know better.
	request := placement.Request{Pod: &corev1.Pod{}, Volumes: specs, Ties: load.ties}
	if wanted != "" || len(load.pods) > 0 {
		request.Pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	request.Check = func(node *corev1.Node) error {
		if retry := retryTime(m); slices.Contains(m.Status.Rejected, node.Name) && time.Now().Before(retry) {
			return fmt.Errorf("node %s has been given up until %s", node.Name, retry.UTC().Format(time.RFC3339))
		}
		return errors.Join(c.checkTarget(node.Name, specs), checkMayRun(load.pods, node, neighbours))
	}
	candidates, err := request.Candidates(nodes)
	if err != nil {
		lead := "it waits, since no other node can take it"
		if hasSwitched(m) {
			lead = "its pod cannot be scheduled on node " + load.source + ", which has its volumes now; " + lead
		} else if wanted != "" {
			lead = "it waits, since it cannot go to node " + wanted + " now"
		}
		return "", fmt.Errorf("%s: %s", lead, strings.ReplaceAll(err.Error(), "\n", ", and "))
	}
	return candidates[0], nil
}

// retryTime returns when the nodes that a move has given up are considered again. Each try doubles the wait.
func retryTime(m *berthv1.VolumeMove) time.Time {
	return m.Status.LastRejection.Add(min(time.Minute<<min(len(m.Status.Rejected), 6), time.Hour))
}

func (c *Controller) checkTarget(node string, specs []volume.Spec) error {
	for _, spec := range specs {
		isDropping := slices.ContainsFunc(c.transfers.Find(byVolume(spec.ID)), func(a *berthv1.Assignment) bool {
			return a.Spec.Node == node
		})
		if isDropping || c.Report(node).Inventory().HasVolume(spec.ID) {
			return fmt.Errorf("node %s still has another copy of volume %s", node, spec.ID)
		}
	}
	if c.Report(node) == nil { // The check of its pools says so.
		return nil
	}
	return errors.Join(c.checkAgent(node), c.checkNotBusy(node))
}

// checkMayRun fails if the scheduler would certainly keep some pods from a node.
func checkMayRun(pods []*corev1.Pod, node *corev1.Node, neighbours placement.Neighbours) error {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { // It has a successor, which counts.
		return pod.DeletionTimestamp != nil && len(pods) > 1
	})
	for _, pod := range pods {
		if err := (placement.Request{Pod: pod}).CheckMayRun(node); err != nil {
			return err
		}
	}
	return neighbours.CheckRoom(pods, node)
}

// whyUnfit says why some pods could not run on a node now, or why it takes no idle volume. Otherwise it returns "".
func (c *Controller) whyUnfit(ctx context.Context, pods []*corev1.Pod, name string) (string, error) {
	neighbours, err := c.neighbours(ctx, pods)
	node := c.Nodes.Get(name)
	if isWaitedFor := !c.isReady(name); err != nil || isWaitedFor {
		return "", err
	}
	if len(pods) == 0 && node.Spec.Unschedulable {
		return "node " + name + " has been cordoned", nil
	}
	if unfit := checkMayRun(pods, node, neighbours); unfit != nil {
		return unfit.Error(), nil //nolint:nilerr // That is the answer.
	}
	return "", nil
}

// neighbours lists all pods that have nodes, except for those that are to move.
func (c *Controller) neighbours(ctx context.Context, moving []*corev1.Pod) (placement.Neighbours, error) {
	all := placement.Neighbours{Node: c.Nodes.Get}
	options := metav1.ListOptions{Limit: 500, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	for more := len(moving) > 0; more; more = options.Continue != "" {
		page, err := c.client.Core.Pods("").List(ctx, options)
		if err != nil {
			return all, err
		}
		for _, pod := range page.Items {
			isMoving := slices.ContainsFunc(moving, func(other *corev1.Pod) bool { return other.UID == pod.UID })
			if pod.Spec.NodeName != "" && !isMoving {
				all.Pods = append(all.Pods, placement.NeighbourOf(&pod))
			}
		}
		options.Continue = page.Continue
	}
	return all, nil
}
