// Package move decides the next step of a move between nodes. It does no I/O, and remembers nothing: [Decide] is given
// what the controller sees, which may be stale, and returns one action. So a controller that is restarted just goes on.
//
// A move has one record, which is the target's order. The source's order follows that. The steps are:
//
//	Copy ⇄ Seal → Switch → Release
//	  ↘     ↓     ↙
//	       Undo
//
// Safety rests on three things that the caller provides. A change to an order is conditional on that order and its
// answer being as they were seen. The target's acceptance is likewise conditional on the step Switch, and nothing uses
// its copy before. An agent acts only on its latest order.
package move

import "slices"

// A Step is what the two nodes are to do.
type Step string

// The steps.
const (
	// Copy has the target copy in rounds while the pods run. It has reached the step once it has caught up.
	Copy Step = "Copy"
	// Seal has the source admit no new pod. Once none is left, the target makes the last round and verifies it.
	Seal Step = "Seal"
	// Switch has the target accept its copies as the volumes. The controller then replaces the PVs.
	Switch Step = "Switch"
	// Release has the source erase its copies.
	Release Step = "Release"
	// Undo has the target erase its copies, and the source admit pods again.
	Undo Step = "Undo"
)

// Ends reports whether no step follows.
func (s Step) Ends() bool { return s == Release || s == Undo }

// An Order is one node's task, with that node's answer.
type Order struct {
	Step Step
	// Epoch rises with each change of the step.
	Epoch int64
	// Reached is the last epoch whose step the node has carried out.
	Reached int64
	// Accepted is set once the target has made its copies the volumes.
	Accepted bool
}

// A PV says what has become of one volume's PersistentVolume.
type PV string

// The states of a PV.
const (
	// Old is the PV that names the source.
	Old PV = "old"
	// Missing is the state between the two.
	Missing PV = "missing"
	// New is any PV that has taken the old one's place.
	New PV = "new"
)

// A Place says where a pod is.
type Place string

// The places.
const (
	OnSource    Place = "source"
	Unscheduled Place = "unscheduled"
	Elsewhere   Place = "elsewhere"
)

// A Pod is one that uses the volumes, and has not ended.
type Pod struct {
	Place       Place
	Terminating bool
	// Stays is set if Berth must not or cannot evict it, as when nothing would recreate it.
	Stays bool
	// Guarded is set if its eviction would be refused just now, as by a disruption budget.
	Guarded bool
	// Holds is set if the source has said that this pod keeps it from sealing.
	Holds bool
	// KeptWaiting is set once the seal has kept it from starting for longer than a failing target is waited for.
	KeptWaiting bool
}

// A View is what the controller sees of one move.
type View struct {
	// Wanted is false once the move has been cancelled, or has lost its point.
	Wanted bool
	// OnDrain is set if the move stops no pod, and switches only for a pod that waits for a node.
	OnDrain bool
	// Record and Source are nil if they do not exist.
	Record, Source *Order
	PVs            []PV
	Pods           []Pod
	// TargetIsAway is set unless that node is Ready, and its agent has taken up the present step without failing.
	TargetIsAway bool
	// ExpectsPod is set if a pod should follow the volumes, and Overdue once it has had time enough for that.
	ExpectsPod, Overdue bool
}

// A Verb is a kind of action.
type Verb string

// The verbs.
const (
	// Wait does nothing.
	Wait Verb = "wait"
	// Advance changes the record to the action's step, in a new epoch.
	Advance Verb = "advance"
	// TellSource gives the source the action's step and epoch.
	TellSource Verb = "tell source"
	// Evict evicts the action's pod.
	Evict Verb = "evict"
	// RemovePV stores the replacement of the action's PV in the record, and then deletes that PV.
	RemovePV Verb = "remove PV"
	// CreatePV creates that replacement.
	CreatePV Verb = "create PV"
	// DropSource deletes the source's order.
	DropSource Verb = "drop source"
	// Finish deletes the record.
	Finish Verb = "finish"
	// ChooseAgain is Finish for a move whose pod cannot be scheduled on the target. Another move follows.
	ChooseAgain Verb = "choose again"
)

// An Action is what the controller is to do. It then looks again.
type Action struct {
	Verb  Verb
	Step  Step
	Epoch int64
	// Index is that of a pod or a PV in the view.
	Index int
}

// Decide returns the next action.
func Decide(v View) Action { return decider{View: v}.decide() }

// A rule is one that keeps data or pods safe. The tests take each away in turn, to show that they notice.
type rule string

const (
	ruleSealed     rule = "only a copy that was verified under the present seal is switched to"
	ruleAccepted   rule = "a move that the target has accepted is never undone"
	ruleOpened     rule = "no PV is replaced before the target has opened its copy"
	ruleReplaced   rule = "the old copy is erased only after all PVs have been replaced"
	ruleForward    rule = "the source is never given an older order"
	ruleOrphan     rule = "a source without a record is opened again only while its PVs name it"
	ruleStays      rule = "a pod that nothing would recreate is never evicted"
	ruleDrain      rule = "a cordon alone stops no pod"
	ruleUnsealed   rule = "the record stays until the source has carried out its last step"
	ruleStragglers rule = "a pod that was put on the source meanwhile is evicted"
)

type decider struct {
	View
	without rule
}

func (d decider) keeps(r rule) bool { return d.without != r }

func (o *Order) reached() bool { return o.Reached == o.Epoch }

func advance(to Step) Action { return Action{Verb: Advance, Step: to} }

var wait = Action{Verb: Wait}

func (d decider) decide() Action {
	r := d.Record
	if r == nil {
		return d.withoutRecord()
	}
	mayUndo := !r.Step.Ends() && (!r.Accepted || !d.keeps(ruleAccepted))
	if lostItsPoint := !d.Wanted || !r.Accepted && !d.allPVs(Old); mayUndo && lostItsPoint {
		return advance(Undo)
	}
	// Its order always begins like this. One that is written late, after the move, can then seal nothing.
	if d.Source == nil && (r.Step == Copy || r.Step == Seal) {
		return Action{Verb: TellSource, Step: Copy, Epoch: 1}
	}
	// The source is sealed in the step Switch already, so no pod is kept waiting in order to tell it of that.
	if d.sourceIsBehind() && r.Step != Switch {
		return Action{Verb: TellSource, Step: r.Step, Epoch: r.Epoch}
	}
	switch r.Step {
	case Copy:
		return d.whileCopying()
	case Seal:
		return d.whileSealing()
	case Switch:
		return d.whileSwitching()
	default:
		return d.whileEnding()
	}
}

func (d decider) sourceIsBehind() bool {
	s := d.Source
	return s != nil && (s.Epoch < d.Record.Epoch || s.Epoch > d.Record.Epoch && !d.keeps(ruleForward))
}

// withoutRecord looks after a source whose order was written late, or whose record somebody has deleted.
func (d decider) withoutRecord() Action {
	switch s := d.Source; {
	case s == nil:
		return wait
	case s.Step.Ends() && s.reached():
		return Action{Verb: DropSource}
	case s.Step == Copy, !s.Step.Ends() && (d.allPVs(Old) || !d.keeps(ruleOrphan)): // In Copy it has no seal to lose.
		return Action{Verb: TellSource, Step: Undo, Epoch: s.Epoch + 1}
	}
	return wait
}

func (d decider) allPVs(state PV) bool {
	return !slices.ContainsFunc(d.PVs, func(pv PV) bool { return pv != state })
}

func (d decider) any(is func(Pod) bool) bool { return slices.ContainsFunc(d.Pods, is) }

func runs(p Pod) bool  { return p.Place == OnSource && !p.Terminating }
func waits(p Pod) bool { return p.Place == Unscheduled && !p.Terminating }

// mustStay reports whether a pod runs on the source, and is not this move's to stop.
func (d decider) mustStay(p Pod) bool {
	return runs(p) && (p.Stays && d.keeps(ruleStays) || d.OnDrain && d.keeps(ruleDrain))
}

func (d decider) whileCopying() Action {
	isDownAnyway := !d.any(runs) && d.any(waits)
	isHeldUp := d.any(func(p Pod) bool { return d.mustStay(p) || runs(p) && p.Guarded })
	mayStopPods := d.Record.reached() && !d.TargetIsAway && !isHeldUp && (!d.OnDrain || !d.keeps(ruleDrain))
	if isDownAnyway || mayStopPods {
		return advance(Seal)
	}
	return wait
}

func (d decider) whileSealing() Action {
	switch {
	case d.any(d.mustStay): // It has come since, and the seal keeps it from starting.
		return advance(Copy)
	case d.Record.reached() || !d.keeps(ruleSealed) && d.Record.Reached > 0:
		return advance(Switch)
	case d.TargetIsAway && d.any(func(p Pod) bool { return runs(p) && p.KeptWaiting }):
		// This is not Undo, since the fault may be in the source's disk, and the copy would then be precious.
		return advance(Copy)
	}
	// A pod is stopped only once its successor cannot take its place, and the target is waiting to copy the rest.
	bothAreReady := d.Source.reached() && !d.TargetIsAway
	if i := slices.IndexFunc(d.Pods, func(p Pod) bool { return runs(p) && p.Holds }); i >= 0 && bothAreReady {
		return Action{Verb: Evict, Index: i}
	}
	return wait
}

func (d decider) whileSwitching() Action {
	if !d.Record.reached() && d.keeps(ruleOpened) {
		return wait
	}
	if i := slices.Index(d.PVs, Missing); i >= 0 {
		return Action{Verb: CreatePV, Index: i}
	}
	if i := slices.Index(d.PVs, Old); i >= 0 && d.keeps(ruleReplaced) {
		return Action{Verb: RemovePV, Index: i}
	}
	// Kubelet may remember the old PV for such a pod, so the sealed copy stays until that has gone.
	if d.any(runs) && d.keeps(ruleStragglers) {
		return d.evictStraggler()
	} else if d.TargetIsAway { // The old copy may be the last.
		return wait
	}
	return advance(Release)
}

// evictStraggler evicts a pod that the scheduler has put on the source before it knew of the new PVs.
func (d decider) evictStraggler() Action {
	mayGo := func(p Pod) bool { return runs(p) && (!p.Stays || !d.keeps(ruleStays)) }
	if i := slices.IndexFunc(d.Pods, mayGo); i >= 0 {
		return Action{Verb: Evict, Index: i}
	}
	return wait
}

func (d decider) whileEnding() Action {
	released := d.Record.Step == Release
	if evict := d.evictStraggler(); released && evict != wait && d.keeps(ruleStragglers) {
		return evict
	}
	if d.Source != nil && (d.Source.reached() || !d.keeps(ruleUnsealed)) {
		return Action{Verb: DropSource}
	}
	hasFollowed := !d.any(waits) && d.any(func(p Pod) bool { return p.Place == Elsewhere })
	switch {
	case d.Source != nil, !d.Record.reached():
		return wait
	case !released, !d.ExpectsPod, hasFollowed, !d.Wanted && !d.any(runs):
		return Action{Verb: Finish}
	case !d.Overdue:
		return wait
	case d.any(waits):
		return Action{Verb: ChooseAgain}
	}
	return Action{Verb: Finish}
}
