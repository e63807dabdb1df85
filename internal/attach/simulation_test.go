package attach

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var histories = flag.Uint64("histories", 2000, "how many histories the simulation runs")

// TestSimulation runs the machine against a model of a cluster that is late,
// unreliable and restarted. History n is the same in every run.
func TestSimulation(t *testing.T) {
	seen := map[Verb]int{}
	for seed := range *histories {
		if fault := simulate(seed, "", seen); fault != "" {
			t.Fatalf("history %d: %s", seed, fault)
		}
	}
	t.Log("calls:", seen)
	if len(seen) != 4 {
		t.Error("the histories do not reach every verb")
	}
}

// TestEachRuleIsNeeded shows that the simulation notices the lack of any one rule.
func TestEachRuleIsNeeded(t *testing.T) {
	for _, r := range []rule{
		ruleExclusive, ruleUncertain, ruleLookAgain, ruleWithdrawn, ruleReady,
		ruleTimer, ruleCutOff, ruleRebuild, ruleLateAnswer, ruleReattach,
	} {
		t.Run(string(r), func(t *testing.T) {
			for seed := range uint64(2000) {
				if fault := simulate(seed, r, map[Verb]int{}); fault != "" {
					t.Logf("history %d: %s", seed, fault)
					return
				}
			}
			t.Error("no history fails without it")
		})
	}
}

const simulatedWait = time.Minute

// The indexes of world.watches.
const (
	podWatch = iota
	nodeWatch
	useWatch
)

type simNode struct {
	Node                // This is the node as the API server has it.
	dead           bool // The node is powered off.
	partitioned    bool // The node cannot reach the API server.
	told           Node // This is what the controller has heard.
	toldNotReadyAt time.Time
}

// A simLink is the whole state of one volume on one node.
type simLink struct {
	Key
	volume Volume
	node   *simNode

	// These model the storage, which would not refuse a second node, and the node's kernel.
	attached, mounted bool
	running           Verb // This driver call has yet to take effect.
	runningFor        int

	// These model the record in the API server.
	task                  Verb // It is empty if there is no record.
	version, answered     int
	failed, inUse, fenced bool

	// These model the controller's call in progress.
	call    *Call
	awaited int
}

type world struct {
	*rand.Rand
	now    time.Time
	waived rule
	faulty bool
	fault  string
	seen   map[Verb]int

	nodes []*simNode
	links []*simLink
	pods  []Pod
	named int

	m *Machine
	// Each watch delivers in order, and lags by any amount. Answers arrive in any order.
	watches [3][]Event
	answers []Event
	listing []Event // A restarted controller has yet to list these.
}

func simulate(seed uint64, waived rule, seen map[Verb]int) string {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0), waived: waived, faulty: true, seen: seen}
	for i := range 2 + w.IntN(2) {
		w.nodes = append(w.nodes, &simNode{Node: Node{Name: NodeName(rune('a' + i)), Ready: true}})
	}
	for i := range 1 + w.IntN(2) {
		v := Volume{ID: VolumeID(rune('x' + i)), Multi: w.IntN(6) == 0, Forcing: Forcing(w.IntN(3))}
		for _, n := range w.nodes {
			w.links = append(w.links, &simLink{Key: Key{v.ID, n.Name}, volume: v, node: n})
		}
	}
	w.restart()
	for range 600 {
		w.disturb()
	}
	w.converge()
	return w.fault
}

func (w *world) failf(format string, args ...any) {
	if w.fault == "" {
		w.fault = fmt.Sprintf(format, args...)
	}
}

func (w *world) unlucky(oneIn int) bool { return w.faulty && w.IntN(oneIn) == 0 }

func (w *world) disturb() {
	l := w.links[w.IntN(len(w.links))]
	switch n := w.IntN(100); {
	case n < 7:
		w.changePods(l)
	case n < 9:
		w.changeNode(l.node)
	case n < 10 && w.IntN(3) == 0:
		w.restart()
	case n < 11:
		// The report is stale, or another writer erased it.
		w.watches[useWatch] = append(w.watches[useWatch], Use{l.Key, false})
	case n < 16:
		w.advanceTime(time.Duration(w.IntN(30_000)) * time.Millisecond)
	case n < 35:
		w.deliver(w.IntN(3))
	case n < 45:
		w.deliverAnswer()
	case n < 68:
		w.advanceCall(l)
	case n < 86:
		w.agent(l)
	default:
		w.kubelet(l)
	}
}

func (w *world) advanceTime(d time.Duration) {
	w.now = w.now.Add(d)
	if next := w.m.Next(); !next.IsZero() && !next.After(w.now) {
		w.step(Tick{})
	}
}

func (w *world) changePods(l *simLink) {
	if len(w.pods) <= w.IntN(3) {
		w.named++
		w.pods = append(w.pods, Pod{ID: PodID(fmt.Sprint(w.named)), Node: l.Node, Volumes: []Volume{l.volume}})
		w.watches[podWatch] = append(w.watches[podWatch], w.pods[len(w.pods)-1])
	} else if i := w.IntN(len(w.pods)); w.IntN(4) == 0 {
		w.pods[i].GraceEnds = w.now.Add(30 * time.Second)
		w.watches[podWatch] = append(w.watches[podWatch], w.pods[i])
	} else {
		w.watches[podWatch] = append(w.watches[podWatch], Pod{ID: w.pods[i].ID})
		w.pods = slices.Delete(w.pods, i, i+1)
	}
}

func (w *world) changeNode(n *simNode) {
	switch choice := w.IntN(5); {
	case n.Ready && choice < 3:
		n.Ready, n.dead, n.partitioned = false, choice > 0, true
		for _, l := range w.links {
			if l.node == n && n.dead {
				l.mounted, l.running = false, ""
			}
		}
	case n.dead && choice < 2: // An operator taints or deletes only a node that is powered off.
		n.OutOfService, n.Deleted = choice == 0, choice == 1
	default:
		w.revive(n)
	}
	w.watches[nodeWatch] = append(w.watches[nodeWatch], n.Node)
}

func (*world) revive(n *simNode) {
	n.Node, n.dead, n.partitioned = Node{Name: n.Name, Ready: true}, false, false
}

// restart starts a new controller, which lists the API in any order.
func (w *world) restart() {
	w.m, w.watches, w.answers, w.listing = New(simulatedWait), [3][]Event{}, nil, nil
	w.m.waived = w.waived
	for _, pod := range w.pods {
		w.listing = append(w.listing, pod)
	}
	for _, n := range w.nodes {
		n.told, n.toldNotReadyAt = Node{}, w.now
		w.listing = append(w.listing, n.Node)
	}
	for _, l := range w.links {
		l.call = nil
		if l.task == "" || l.fenced {
			continue
		}
		found := Found{Volume: l.volume, Node: l.Node}
		if l.task == Force {
			found.Finding = Revoked
		} else if l.usable() {
			found.Finding = Confirmed
		}
		w.listing = append(w.listing, found, Use{l.Key, l.inUse})
	}
	w.Shuffle(len(w.listing), func(i, j int) { w.listing[i], w.listing[j] = w.listing[j], w.listing[i] })
	w.listing = append(w.listing, Start{})
}

func (l *simLink) usable() bool { return l.task == Attach && l.answered == l.version && !l.failed }

func (w *world) deliver(watch int) {
	from := &w.watches[watch]
	if len(w.listing) > 0 {
		from = &w.listing
	}
	if len(*from) > 0 {
		e := (*from)[0]
		*from = (*from)[1:]
		w.step(e)
	}
}

func (w *world) deliverAnswer() {
	if len(w.answers) > 0 {
		i := w.IntN(len(w.answers))
		e := w.answers[i]
		w.answers = slices.Delete(w.answers, i, i+1)
		w.step(e)
	}
}

func (w *world) step(e Event) {
	if heard, ok := e.(Node); ok {
		n := w.nodes[heard.Name[0]-'a']
		if n.told.Ready {
			n.toldNotReadyAt = w.now
		}
		n.told = heard
	}
	for _, action := range w.m.Step(w.now, e) {
		call, ok := action.(Call)
		if !ok {
			continue
		}
		l := w.links[slices.IndexFunc(w.links, func(l *simLink) bool { return l.Key == call.Key })]
		l.call, l.awaited = &call, 0
		w.seen[call.Verb]++
		switch n := l.node; {
		case call.Cause == "", n.told.OutOfService, n.told.Deleted:
		case n.told.Ready:
			w.failf("%v is forced from a Ready node", l.Key)
		case l.volume.Forcing == ByOperator:
			w.failf("%v is forced by the timer, though its detach cuts nobody off", l.Key)
		case w.now.Sub(n.toldNotReadyAt) < simulatedWait:
			w.failf("%v is forced after only %s", l.Key, w.now.Sub(n.toldNotReadyAt))
		}
	}
}

// advanceCall takes the controller's call one step. Any write may fail, stored or not,
// and any wait may time out while the driver goes on.
func (w *world) advanceCall(l *simLink) {
	if l.call == nil {
		return
	}
	answer := Finished{Call: *l.call}
	switch verb := l.call.Verb; {
	case w.unlucky(12):
		answer.Problem = "lost"
	case l.fenced && verb == Attach:
		return // The node must unmount the volume first.
	case verb != Attach && (l.task == "" || l.fenced):
	case l.awaited == 0:
		l.task = verb
		l.version++
		l.awaited, answer.InUse = l.version, l.inUse
		if verb != Withdraw {
			return
		}
	case verb == Force:
		l.attached, l.running, l.fenced = false, "", true
	case l.answered < l.awaited:
		return
	case l.failed:
		answer.Problem = "failed"
	case verb == Detach:
		l.task = ""
	}
	if w.unlucky(15) {
		answer.Problem = "the reply was lost"
	}
	l.call, w.answers = nil, append(w.answers, answer)
}

func (w *world) report(l *simLink, inUse bool) {
	if l.inUse != inUse {
		l.inUse, w.watches[useWatch] = inUse, append(w.watches[useWatch], Use{l.Key, inUse})
	}
}

// agent begins or ends a driver call. One that is cut off from the API still ends it.
func (w *world) agent(l *simLink) {
	switch {
	case l.running != "":
		l.failed = w.unlucky(5)
		if !l.failed || w.IntN(2) == 0 {
			w.applyDriverCall(l)
		}
		l.running = ""
		if !l.node.partitioned {
			l.answered = l.runningFor
			w.report(l, l.mounted)
		}
	case l.node.partitioned:
	case l.task == Force:
		l.mounted = false
		w.report(l, false)
		if l.fenced {
			l.task, l.fenced = "", false
		}
	case l.answered < l.version && (l.task == Attach || l.task == Detach):
		l.running, l.runningFor = l.task, l.version
		w.report(l, l.mounted || l.task == Attach)
	default:
		w.report(l, l.mounted)
	}
}

func (w *world) applyDriverCall(l *simLink) {
	l.attached = l.running == Attach
	if !l.attached && l.mounted {
		w.failf("%v is detached while it is in use", l.Key)
	}
	for _, other := range w.links {
		if other != l && other.Volume == l.Volume && other.attached && l.attached && !l.volume.Multi {
			w.failf("%s is on nodes %s and %s", l.Volume, other.Node, l.Node)
		}
	}
}

func (w *world) wants(l *simLink) bool {
	return slices.ContainsFunc(w.pods, func(p Pod) bool { return p.Node == l.Node && p.Volumes[0].ID == l.Volume })
}

func (w *world) kubelet(l *simLink) {
	switch {
	case l.node.partitioned || l.running != "":
	case l.mounted && !w.wants(l) && !w.unlucky(2):
		l.mounted = false
		w.report(l, false)
	// It may also mount for a pod whose deletion it has not seen.
	case !l.mounted && l.usable() && (w.wants(l) || w.unlucky(3)):
		w.report(l, true)
		if !l.attached {
			w.failf("%v is mounted while it is not attached", l.Key)
		}
		l.mounted = true
	}
}

// converge ends all faults, and checks that each volume comes to rest where it is wanted.
func (w *world) converge() {
	w.faulty = false
	for _, n := range w.nodes {
		w.revive(n)
		w.watches[nodeWatch] = append(w.watches[nodeWatch], n.Node)
	}
	for range 40 {
		for len(slices.Concat(w.listing, w.answers, slices.Concat(w.watches[:]...))) > 0 {
			w.deliver(w.IntN(3))
			w.deliverAnswer()
		}
		for _, l := range w.links {
			w.advanceCall(l)
			w.agent(l)
			w.kubelet(l)
		}
		w.advanceTime(time.Minute)
	}
	held := 0
	for _, l := range w.links {
		elsewhere := slices.ContainsFunc(w.links, func(o *simLink) bool {
			return o.Volume == l.Volume && o.mounted && !l.volume.Multi
		})
		switch {
		case w.wants(l) && !l.mounted && !elsewhere:
			w.failf("%v is wanted, and never mounted", l.Key)
		case !w.wants(l) && (l.attached || l.task != ""):
			w.failf("%v is not wanted, and stays", l.Key)
		case l.attached:
			held++
		}
	}
	if got := w.m.Counts().Held; got != held {
		w.failf("the machine counts %d attachments, and there are %d", got, held)
	}
}
