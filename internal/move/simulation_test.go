package move

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

var histories = flag.Uint64("histories", 3000, "how many histories the simulation runs")

// TestSimulation runs the decisions against a model of a cluster that is late, unreliable and restarted. History n is
// the same in every run.
func TestSimulation(t *testing.T) {
	seen := map[string]int{}
	for seed := range *histories {
		if fault := simulate(seed, "", seen); fault != "" {
			t.Fatalf("history %d: %s", seed, fault)
		}
	}
	t.Log("actions and endings:", seen)
	for _, want := range []string{
		string(Advance), string(TellSource), string(Evict), string(RemovePV), string(CreatePV), string(DropSource),
		string(Finish), string(ChooseAgain), "moved", "stayed", "reopened",
	} {
		if seen[want] == 0 {
			t.Errorf("no history has %q", want)
		}
	}
}

// These rules are the agents', and so are part of the model. The tests of package transport check the real ones.
const (
	ruleAdmission rule = "a sealed source admits no pod"
	ruleFresh     rule = "an agent acts only on its latest order"
	ruleCondition rule = "the target accepts only while the record has the step Switch"
)

// TestEachRuleIsNeeded shows that the simulation notices the lack of any one rule.
func TestEachRuleIsNeeded(t *testing.T) {
	for _, r := range []rule{
		ruleSealed, ruleAccepted, ruleOpened, ruleReplaced, ruleForward, ruleOrphan, ruleStays, ruleDrain, ruleUnsealed,
		ruleStragglers, ruleAdmission, ruleFresh, ruleCondition,
	} {
		t.Run(string(r), func(t *testing.T) {
			for seed := range uint64(20_000) {
				if fault := simulate(seed, r, map[string]int{}); fault != "" {
					t.Logf("history %d: %s", seed, fault)
					return
				}
			}
			t.Error("no history fails without it")
		})
	}
}

// A stored order is one version of an assignment. The zero value is one that does not exist.
type stored struct {
	Order
	version int
}

func (s stored) order() *Order {
	if s.version == 0 {
		return nil
	}
	return &s.Order
}

// A history has every version of an assignment, the latest last, so that a reader can be behind.
type history []stored

func (h history) latest() stored { return h[len(h)-1] }

func (h *history) put(o Order) { *h = append(*h, stored{o, len(*h)}) }
func (h *history) remove()     { *h = append(*h, stored{}) }

type simulatedPod struct {
	Pod
	// started is set once it has its volumes, and writes.
	started bool
}

// A world has the pod's two volumes on two nodes, and the API server. Both volumes get the same writes.
type world struct {
	*rand.Rand
	without rule
	seen    map[string]int
	fault   string
	// calm is set once nothing fails any more, and users leave the move alone.
	calm bool

	record, source history
	// The controller's two caches are at these versions.
	seenRecord, seenSource int
	// delayed has the controller's writes that are still on their way.
	delayed []func()

	wanted, onDrain, cordoned, budget, schedulable, recordWasDeleted bool
	pvs                                                              []PV
	pod                                                              *simulatedPod
	// believedOld is set while the scheduler believes that the PVs name the source.
	believedOld bool

	// writes counts all that a pod has written. Each copy has that many of them, or -1 if it does not exist.
	writes, onSource, onTarget int
	// sealedAt is the epoch of the source's seal, or 0.
	sealedAt int64
	// finalAt is the epoch under whose seal the target's copy was verified.
	finalAt         int64
	committed, open bool
}

func (w *world) fail(format string, args ...any) {
	if w.fault == "" {
		w.fault = fmt.Sprintf(format, args...)
	}
}

// oneIn is never true once all is calm.
func (w *world) oneIn(n int) bool { return !w.calm && w.IntN(n) == 0 }

func simulate(seed uint64, without rule, seen map[string]int) string {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 18)), without: without, seen: seen}
	w.record, w.source = history{{}}, history{{}}
	w.record.put(Order{Step: Copy, Epoch: 1})
	w.seenRecord, w.pvs, w.believedOld, w.onTarget = 1, []PV{Old, Old}, true, -1
	w.wanted, w.onDrain, w.schedulable = true, w.IntN(3) == 0, w.IntN(5) > 0
	w.cordoned = w.onDrain
	w.pod = &simulatedPod{Pod: Pod{Place: OnSource, Stays: w.IntN(4) == 0}, started: true}
	actors := []func(){w.control, w.control, w.runSource, w.runTarget, w.runPod, w.runPod, w.deliver, w.runUser}
	for range 40 + w.IntN(400) {
		actors[w.IntN(len(actors))]()
		if w.check(); w.fault != "" {
			return w.fault
		}
	}
	w.calm, w.budget = true, false
	for round := range 100 {
		if round == 20 && w.pod != nil && w.pod.Place == OnSource && (w.pod.Stays || w.onDrain) {
			w.pod.Terminating = true // Its user deletes it, as the move has asked.
			w.pod.Stays = false
		}
		for _, act := range actors {
			act()
			w.check()
		}
	}
	w.checkEnd()
	return w.fault
}

// check has the rules that hold at every instant.
func (w *world) check() {
	sourceIsWritable := w.onSource >= 0 && w.sealedAt == 0
	switch {
	case w.onSource != w.writes && w.onTarget != w.writes:
		w.fail("data is lost: no copy has all %d writes", w.writes)
	case sourceIsWritable && w.open && w.onTarget >= 0 && !w.recordWasDeleted:
		w.fail("both copies are writable")
	case sourceIsWritable && w.onSource != w.writes:
		w.fail("the stale copy on the source is writable")
	case slices.Contains(w.pvs, New) && (!w.open || w.onTarget != w.writes):
		w.fail("a PV names the target, which does not have the volume")
	case slices.Contains(w.pvs, Old) && w.onSource < 0:
		w.fail("a PV names the source, which has erased the volume")
	}
}

// checkEnd has the rules that hold once all has come to rest.
func (w *world) checkEnd() {
	moved := !slices.Contains(w.pvs, Old)
	switch {
	case w.recordWasDeleted: // Only safety is promised then.
	case w.record.latest().version != 0 || w.source.latest().version != 0:
		w.fail("it never ends: the record is %+v, and the source has %+v", w.record.latest(), w.source.latest())
	case slices.Contains(w.pvs, Missing) || moved && w.onSource >= 0 || !moved && (w.onTarget >= 0 || w.sealedAt != 0):
		w.fail("it has left PVs %v, copies %d and %d, and the seal %d", w.pvs, w.onSource, w.onTarget, w.sealedAt)
	case w.pod != nil && w.pod.Place == OnSource && !w.pod.started:
		w.fail("a pod is stuck on the source")
	case moved:
		w.seen["moved"]++
	case w.wanted:
		w.fail("it was wanted, and has not moved")
	default:
		w.seen["stayed"]++
	}
}

// control has the controller look, and act once. Its two caches are behind independently, and never go back.
func (w *world) control() {
	if w.calm || w.IntN(3) == 0 {
		w.seenRecord += w.IntN(len(w.record) - w.seenRecord)
	}
	if w.calm || w.IntN(3) == 0 {
		w.seenSource += w.IntN(len(w.source) - w.seenSource)
	}
	record, source := w.record[w.seenRecord], w.source[w.seenSource]
	if w.oneIn(30) { // Another replica has taken the lead, while this one has not noticed.
		record, source = w.record[1+w.IntN(len(w.record)-1)], w.source.latest()
	}
	v := View{Wanted: w.wanted, OnDrain: w.onDrain, Record: record.order(), Source: source.order(), ExpectsPod: true}
	v.PVs, v.Overdue = slices.Clone(w.pvs), w.calm && (!w.schedulable || w.pod == nil) || w.oneIn(20)
	v.TargetIsAway = w.oneIn(10)
	pod := w.pod
	if pod != nil {
		p := pod.Pod
		p.Guarded, p.Holds = w.budget && pod.started, pod.started && source.Step == Seal && source.reached()
		p.KeptWaiting = !pod.started && w.oneIn(2)
		v.Pods = []Pod{p}
	}
	action := decider{v, w.without}.decide()
	write := func() { w.carryOut(action, record, source, pod) }
	switch {
	case action.Verb == Wait, w.oneIn(10): // The controller is killed, or its request is lost.
	case w.oneIn(9):
		w.delayed = append(w.delayed, write)
	default:
		write()
	}
}

func (w *world) deliver() {
	if len(w.delayed) > 0 && (w.calm || w.IntN(4) == 0) {
		i := w.IntN(len(w.delayed))
		write := w.delayed[i]
		w.delayed = slices.Delete(w.delayed, i, i+1)
		write()
	}
}

// carryOut does what the API server does with the controller's request, which names the versions that were seen.
func (w *world) carryOut(a Action, record, source stored, pod *simulatedPod) {
	w.seen[string(a.Verb)]++
	hasRecord, hasSource := record == w.record.latest(), source == w.source.latest()
	switch {
	case a.Verb == Advance && hasRecord:
		if record.Step == Seal && a.Step == Copy {
			w.seen["reopened"]++
		}
		record.Step, record.Epoch = a.Step, record.Epoch+1
		w.record.put(record.Order)
	case a.Verb == TellSource && hasSource && (record.version != 0 || w.record.latest().version == 0):
		source.Step, source.Epoch = a.Step, a.Epoch
		w.source.put(source.Order)
	case a.Verb == Evict && pod == w.pod && (!w.budget || !pod.started):
		if pod.Stays {
			w.fail("a pod was evicted that nothing would recreate")
		} else if w.onDrain && pod.started && pod.Place == OnSource && !pod.Terminating {
			w.fail("a cordon has stopped a pod")
		}
		pod.Terminating = true
	case a.Verb == RemovePV && w.pvs[a.Index] == Old:
		w.pvs[a.Index] = Missing
	case a.Verb == CreatePV && w.pvs[a.Index] == Missing && hasRecord:
		w.pvs[a.Index] = New
	case a.Verb == DropSource && hasSource:
		w.source.remove()
	case (a.Verb == Finish || a.Verb == ChooseAgain) && hasRecord:
		w.record.remove()
	}
}

// orderFor returns the order that an agent acts on.
func (w *world) orderFor(h history) stored {
	if w.without == ruleFresh && w.oneIn(5) {
		return h[w.IntN(len(h))]
	}
	return h.latest()
}

// answer stores an agent's answer, unless that agent is killed first.
func (w *world) answer(h *history, epoch int64) {
	if latest := h.latest(); latest.version != 0 && latest.Reached != epoch && !w.oneIn(5) {
		latest.Reached = epoch
		h.put(latest.Order)
	}
}

func (w *world) isUsedOnSource() bool {
	return w.pod != nil && w.pod.Place == OnSource && w.pod.started
}

func (w *world) runSource() {
	o := w.orderFor(w.source)
	switch o.Step {
	case Copy, Undo:
		w.sealedAt = 0
	case Seal:
		w.sealedAt = o.Epoch
	case Release:
		if w.sealedAt != 0 && !w.isUsedOnSource() {
			w.onSource = -1
		}
	default:
		return
	}
	w.answer(&w.source, o.Epoch)
}

func (w *world) runTarget() {
	o := w.orderFor(w.record)
	switch o.Step {
	case Copy, Seal:
		isFinal := o.Step == Seal && w.sealedAt == o.Epoch && !w.isUsedOnSource()
		if w.source.latest().version == 0 || w.onSource < 0 || w.committed {
			return
		} else if w.finalAt == o.Epoch {
			break
		} else if w.onTarget, w.finalAt = w.IntN(w.onSource+1), 0; w.oneIn(4) { // The round is interrupted.
			return
		} else if w.onTarget = w.onSource; isFinal {
			w.finalAt = o.Epoch
		} else if o.Step == Seal {
			return
		}
	case Switch, Release:
		if !w.accept(o) {
			return
		}
	case Undo:
		if !w.open {
			w.onTarget, w.finalAt, w.committed = -1, 0, false
		}
	default:
		return
	}
	w.answer(&w.record, o.Epoch)
}

// accept commits the target's copy, says so, and opens the copy. The controller may act in between.
func (w *world) accept(o stored) (opened bool) {
	if !o.Accepted {
		// The real target refuses a copy without a final round too. That is left out here, so that the controller's
		// own rule is tested.
		w.committed = true
		if w.oneIn(2) {
			w.control()
		}
		latest := w.record.latest()
		if latest.version == 0 || latest.Epoch != o.Epoch && w.without != ruleCondition {
			return false
		}
		latest.Accepted = true
		w.record.put(latest.Order)
	}
	w.open = w.open || !w.oneIn(3)
	return w.open
}

// runPod plays the pod, its StatefulSet, the scheduler and the kubelets.
func (w *world) runPod() {
	if w.calm || w.IntN(3) == 0 {
		w.believedOld = !slices.Contains(w.pvs, New) && !slices.Contains(w.pvs, Missing)
	}
	switch p := w.pod; {
	case p == nil:
		w.pod = &simulatedPod{Pod: Pod{Place: Unscheduled, Stays: w.oneIn(6)}}
	case p.Terminating && (!p.started || w.calm || w.IntN(2) == 0):
		w.pod = nil
	case p.Place == Unscheduled && w.believedOld && !w.cordoned && w.onSource >= 0:
		p.Place = OnSource
	case p.Place == Unscheduled && !slices.Contains(w.pvs, Old) && !slices.Contains(w.pvs, Missing) && w.schedulable:
		p.Place = Elsewhere
	case p.Place == OnSource && !p.started:
		p.started = w.onSource >= 0 && (w.sealedAt == 0 || w.without == ruleAdmission)
	case p.Place == Elsewhere && !p.started:
		p.started = w.open
	case p.Place == OnSource:
		w.write(&w.onSource, "source")
	case p.Place == Elsewhere:
		w.write(&w.onTarget, "target")
	}
}

func (w *world) write(to *int, node string) {
	if *to != w.writes {
		w.fail("a pod runs on the stale copy of the %s", node)
	}
	w.writes++
	*to = w.writes
}

func (w *world) runUser() {
	switch {
	case w.oneIn(40):
		w.wanted = false
		w.cordoned = false
	case w.oneIn(10):
		w.budget = !w.budget
	case w.oneIn(8) && w.pod != nil: // That is a drain, or somebody who deletes the pod.
		w.pod.Terminating = true
	case w.oneIn(200) && w.record.latest().version != 0:
		w.record.remove()
		w.recordWasDeleted = true
	}
}
