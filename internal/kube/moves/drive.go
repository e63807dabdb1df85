package moves

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/move"
	"github.com/berth-storage/berth/internal/objects"
)

// This file takes one step of a transfer: it looks, has package move decide, acts, and shows the result.

const (
	// schedulingPatience is how long the scheduler has to put a pod on the node that its volumes have come to.
	schedulingPatience = 30 * time.Second
	// targetPatience is how long stopped pods wait for a target that is not Ready.
	targetPatience = 2 * time.Minute
	// sealPatience is how long a pod on the source is kept from starting while the last round fails. Kubelet tries to
	// mount a volume at 32, 64 and 128 seconds, so the pod then starts after about a minute.
	sealPatience = 45 * time.Second
)

// A sighting is what the API server shows of a transfer's objects.
type sighting struct {
	move.View
	// pvs and claims are in the order of the transfer's volumes. Each is nil if it does not exist.
	pvs    []*corev1.PersistentVolume
	claims []*corev1.PersistentVolumeClaim
	// pods is in the order of the view's.
	pods []*corev1.Pod
	// obstacle says what keeps one of them from being evicted, or the target from copying, if anything does.
	obstacle string
}

func (t *transfer) sync(ctx context.Context) error {
	if !t.isAbandoned() { // A change to its node queues that one again.
		defer t.lookAgain()
	}
	if t.record != nil && t.record.Spec.Task == berthv1.Import {
		return t.syncImport(ctx)
	}
	s, err := t.look(ctx)
	if err != nil {
		return err
	}
	if ended, err := t.review(ctx, s); ended || err != nil {
		return err
	}
	waits, err := t.act(ctx, s, move.Decide(s.View))
	if err == nil {
		err = t.introduce(ctx)
	}
	if err != nil && !isRetried(err) {
		waits = err.Error()
	}
	return errors.Join(err, t.show(ctx, s, waits))
}

func (t *transfer) look(ctx context.Context) (*sighting, error) {
	s := &sighting{View: move.View{Record: orderOf(t.record), Source: orderOf(t.source)}}
	if t.KeepsSource { // It stays in the step Copy, as a drain does that no pod waits for.
		s.Wanted, s.OnDrain = t.c.AwaitsVolume(t.For, t.Target), true
	} else if m := t.move; m != nil {
		s.Wanted, s.OnDrain = m.DeletionTimestamp == nil, m.Spec.OnDrain && !t.c.isAskedFor(t) || hasSwitched(m)
	}
	// Its order stays, so that the copy is erased if the node returns, but the move does not wait for that.
	if t.record != nil && t.source != nil && s.Source.Step.Ends() && t.c.Nodes.Get(t.Source) == nil {
		s.Source = nil
	}
	for _, v := range t.Volumes {
		if err := t.lookAtVolume(ctx, s, v); err != nil {
			return nil, err
		}
	}
	if err := t.lookAtPods(ctx, s); err != nil {
		return nil, err
	}
	if err := t.lookAtTarget(ctx, s); err != nil {
		return nil, err
	}
	s.ExpectsPod, s.Overdue = t.HasPods, time.Since(t.Since.Time) > schedulingPatience
	if s.Overdue && !slices.ContainsFunc(s.pods, isRefusedByScheduler) { // Another node would not help.
		s.ExpectsPod = false
	}
	return s, nil
}

func (t *transfer) lookAtVolume(ctx context.Context, s *sighting, v berthv1.TransferVolume) error {
	pv, err := api.Fetch(ctx, t.c.client.Core.PersistentVolumes(), v.PV)
	if err != nil {
		return err
	}
	var claim *corev1.PersistentVolumeClaim
	if name := t.claimOf(v); name != "" {
		if claim, err = api.Fetch(ctx, t.c.client.Core.PersistentVolumeClaims(t.For.Namespace), name); err != nil {
			return err
		}
	}
	state := move.New
	if pv == nil {
		state = move.Missing
	} else if pv.UID == v.PVUID {
		state = move.Old
	}
	s.PVs, s.pvs, s.claims = append(s.PVs, state), append(s.pvs, pv), append(s.claims, claim)
	return nil
}

func (t *transfer) lookAtTarget(ctx context.Context, s *sighting) error {
	if t.record == nil {
		return nil
	}
	isAtWork := t.record.Outcome() == berthv1.Working || t.record.Outcome() == berthv1.Done
	s.TargetIsAway = !isAtWork || !t.c.isReady(t.Target)
	if s.TargetIsAway || t.record.Outcome() == berthv1.Done || time.Since(t.Since.Time) < agentPatience {
		return nil
	}
	// An agent that has died in the middle of a step still seems to be at work.
	pod, err := t.c.stoppedAgent(ctx, t.Target)
	if pod != "" {
		s.TargetIsAway = true
		s.obstacle = fmt.Sprintf("the agent on node %s is not running; see pod %s/%s", t.Target, t.c.Namespace, pod)
	}
	return err
}

// review ends a try that has lost its point, or whose target will not do. It reports whether it has done so.
func (t *transfer) review(ctx context.Context, s *sighting) (ended bool, err error) {
	m := t.move
	if !s.Wanted || m == nil || t.record == nil || s.Record.Accepted || t.Step == berthv1.StepRelease {
		return false, nil
	}
	var conclude func() error
	fail := func(why string) func() error { return func() error { return t.end(ctx, berthv1.MoveFailed, why) } }
	isAt := func(place move.Place) bool {
		return slices.ContainsFunc(s.Pods, func(p move.Pod) bool { return p.Place == place })
	}
	switch lost, unwanted, bad := t.lostPoint(s), t.c.whyUnwanted(ctx, m, t.Source, s.pvs), t.whyTargetFails(); {
	case lost != "":
		conclude = fail(lost)
	case !t.sourceHasCargo() && t.Step != berthv1.StepUndo:
		return false, nil
	case hasSwitched(m) && (isAt(move.OnSource) || t.Step == berthv1.StepCopy && !isAt(move.Unscheduled)):
		conclude = func() error {
			return t.end(ctx, berthv1.MoveSucceeded, "it stays on node "+t.Source+", since no pod waits for another")
		}
	case unwanted != "":
		conclude = func() error { return t.c.withdraw(ctx, m, unwanted) }
	case m.Spec.OnDrain && t.c.isAskedElsewhere(t):
		conclude = func() error { return t.c.withdraw(ctx, m, "another move asks for another node") }
	case bad != "" && m.Spec.To == t.Target:
		conclude = fail(bad)
	case bad != "":
		conclude = func() error { return t.reject(ctx, bad) }
	case t.Step == berthv1.StepUndo: // The controller saw a reason, and was restarted before it said so.
		conclude = fail("it was given up")
	default:
		return false, nil
	}
	// The target may accept at any moment, so nothing is said before that is ruled out.
	if t.Step == berthv1.StepSwitch {
		if err := t.advance(ctx, berthv1.StepUndo, nil); err != nil {
			return true, err
		}
	}
	return true, conclude()
}

// sourceHasCargo reports whether the source is known to have what it was to send. Otherwise the target's copy may be
// the last, and only a user gives that up.
func (t *transfer) sourceHasCargo() bool {
	inventory := t.c.Report(t.Source).Inventory()
	isMissing := func(v berthv1.TransferVolume) bool { return !inventory.HasVolume(v.ID) && inventory.Unlisted == 0 }
	return t.c.isReady(t.Source) && !slices.ContainsFunc(t.Volumes, isMissing) && !t.lacksSnapshot()
}

func (t *transfer) lacksSnapshot() bool {
	inventory := t.c.Report(t.Source).Inventory()
	return slices.ContainsFunc(
		t.Snapshots,
		func(s berthv1.TransferSnapshot) bool { return !inventory.HasSnapshot(s.ID) },
	)
}

// lostPoint says what has happened to one of the volumes that ends their move, or returns "".
func (t *transfer) lostPoint(s *sighting) string {
	// Once the source holds the snapshots, their deletion waits.
	if t.source != nil && t.source.Status.Transfer.Reached == 0 && t.lacksSnapshot() {
		return "one of its snapshots has been deleted"
	}
	for i, v := range t.Volumes {
		pv, claim, name := s.pvs[i], s.claims[i], t.claimOf(v)
		switch {
		case name != "" && (claim == nil || claim.DeletionTimestamp != nil || pv != nil && !isBoundTo(pv, claim)):
			return "claim " + name + " has been deleted"
		case s.PVs[i] != move.Old || pv.DeletionTimestamp != nil:
			return "PersistentVolume " + v.PV + " has been deleted"
		case name == "":
			if err := checkUnclaimed(pv); err != nil {
				return err.Error()
			}
		}
	}
	return ""
}

// whyTargetFails says why the target is to be given up, or returns "". A node that is only away is waited for while the
// pods run, since it keeps what it has been sent.
func (t *transfer) whyTargetFails() string {
	switch node := t.c.Nodes.Get(t.Target); {
	case node == nil:
		return "node " + t.Target + " no longer exists"
	case t.record.Outcome() == berthv1.NoSpace:
		return "node " + t.Target + " has no room: " + t.record.Status.Message
	case t.Step != berthv1.StepCopy && !api.Ready(node) && time.Since(api.ReadyChanged(node)) > targetPatience:
		return fmt.Sprintf("node %s has not been Ready for %s", t.Target, targetPatience)
	}
	return ""
}

// act carries an action out. It returns what the move waits for, if somebody has to do something about that.
func (t *transfer) act(ctx context.Context, s *sighting, action move.Action) (waits string, err error) {
	isBoundAgain, err := t.rebind(ctx, s)
	if err != nil {
		return "", err
	}
	switch action.Verb {
	case move.Advance:
		return t.takeStep(ctx, s, berthv1.Step(action.Step))
	case move.TellSource:
		return "", t.tellSource(ctx, action)
	case move.Evict:
		return t.evict(ctx, s.pods[action.Index])
	case move.RemovePV:
		return "", t.removePV(ctx, action.Index, s.pvs[action.Index])
	case move.CreatePV:
		return "", t.createPV(ctx, action.Index)
	case move.DropSource:
		return "", api.Remove(ctx, t.c.client.Assignments, t.source)
	case move.Finish, move.ChooseAgain:
		if t.Step == berthv1.StepRelease && (!isBoundAgain || !t.isReported()) {
			return "", nil
		}
		return "", t.finish(ctx, s, action.Verb)
	default:
		return s.obstacle, nil
	}
}

func (t *transfer) takeStep(ctx context.Context, s *sighting, to berthv1.Step) (waits string, err error) {
	// The copy may have taken hours, so the node is judged again. The user may know better than to mind a cordon.
	if to == berthv1.StepSeal && (len(s.pods) > 0 || t.move.Spec.To != t.Target) {
		unfit, err := t.c.whyUnfit(ctx, s.pods, t.Target)
		switch {
		case err != nil:
			return "", err
		case unfit != "" && (t.move.Spec.To == t.Target || !t.sourceHasCargo()):
			return "it cannot be switched now: " + unfit, nil
		case unfit != "":
			return "", t.reject(ctx, unfit)
		}
	}
	return "", t.advance(ctx, to, func(record *berthv1.Transfer) {
		if to == berthv1.StepSeal {
			record.HasPods = len(s.pods) > 0
		}
		for i := range record.Volumes {
			if to == berthv1.StepSwitch {
				record.Volumes[i].NewPV = encode(movedPV(s.pvs[i], t.Target))
			}
		}
	})
}

// isReported reports whether the nodes' reports show where the volumes and the snapshots are now. Only through those is
// a snapshot found.
func (t *transfer) isReported() bool {
	source, target := t.c.Report(t.Source).Inventory(), t.c.Report(t.Target).Inventory()
	isBehind := slices.ContainsFunc(t.Snapshots, func(s berthv1.TransferSnapshot) bool {
		return source.HasSnapshot(s.ID) || !target.HasSnapshot(s.As)
	}) || slices.ContainsFunc(t.Volumes, func(v berthv1.TransferVolume) bool { return source.HasVolume(v.ID) })
	return !isBehind || time.Since(t.Since.Time) > schedulingPatience
}

// finish deletes the record. The move says first how the try has ended, so that it is not begun again.
func (t *transfer) finish(ctx context.Context, s *sighting, verb move.Verb) (err error) {
	switch {
	case t.move == nil || t.Step == berthv1.StepUndo:
	case verb == move.ChooseAgain:
		pod := s.pods[slices.IndexFunc(s.pods, isRefusedByScheduler)]
		refusal := objects.SchedulerRefusal(pod).Message
		err = t.reject(ctx, "pod "+pod.Name+" cannot be scheduled on node "+t.Target+": "+refusal)
	default:
		err = t.end(ctx, berthv1.MoveSucceeded, "it has moved from node "+t.Source+" to node "+t.Target)
	}
	if t.move = nil; err != nil {
		return err
	}
	return api.Remove(ctx, t.c.client.Assignments, t.record)
}
