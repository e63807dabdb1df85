package attach

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

// A Machine holds the state. It is not safe for concurrent use.
type Machine struct {
	maxWait time.Duration
	started bool
	serial  uint64
	waived  rule // set only by the test that shows each rule to be needed

	pods    map[PodID]*Pod
	nodes   map[NodeName]*node
	volumes map[VolumeID]*contest
	timers  timers
	counts  Counts

	now     time.Time
	actions []Action
}

// Counts say how many attachments there are.
type Counts struct {
	Held    int // attached, or possibly so
	Waiting int // wanted, and not confirmed
}

type node struct {
	Node
	unready     time.Time // since when
	inUse       map[VolumeID]bool
	attachments map[VolumeID]*attachment
}

// A contest is the attachments of one volume that bear on one another.
type contest struct {
	holders map[NodeName]*attachment
	blocked []*attachment // in the order in which they came
}

type phase uint8

const (
	detached phase = iota
	attaching
	attached
	uncertain // nothing is under way, and the last call failed or is unknown
	withdrawing
	detaching
)

type attachment struct {
	volume Volume
	node   *node
	wants  []want

	phase  phase
	serial uint64 // of the call under way
	forced bool   // a forced detach has begun, and nothing takes it back
	since  time.Time

	unwanted time.Time // since when; zero while it is wanted
	waiting  time.Time // since when; zero unless it is wanted and not confirmed
	problem  string
	backoff  time.Duration
	retry    time.Time

	due  time.Time
	slot int // in timers, counting from 1
}

type want struct {
	pod    *Pod
	said   string
	saidAt time.Time
}

func (a *attachment) key() Key { return Key{a.volume.ID, a.node.Name} }

// New returns a machine. A node that is not Ready loses an unwanted volume after
// maxWait, where its Forcing allows that; 0 means never.
func New(maxWait time.Duration) *Machine {
	return &Machine{
		maxWait: maxWait,
		pods:    map[PodID]*Pod{},
		nodes:   map[NodeName]*node{},
		volumes: map[VolumeID]*contest{},
	}
}

// Step takes one event. The time must not run backwards.
func (m *Machine) Step(now time.Time, e Event) []Action {
	m.now, m.actions = now, nil
	e.apply(m)
	for len(m.timers) > 0 && !m.timers[0].due.After(now) {
		m.decide(heap.Pop(&m.timers).(*attachment))
	}
	return m.actions
}

// Next returns when the machine wants a Tick, or zero.
func (m *Machine) Next() time.Time {
	if len(m.timers) == 0 {
		return time.Time{}
	}
	return m.timers[0].due
}

// Counts returns the present counts.
func (m *Machine) Counts() Counts { return m.counts }

func (m *Machine) node(name NodeName) *node {
	n := m.nodes[name]
	if n == nil {
		n = &node{
			Node:        Node{Name: name},
			unready:     m.now,
			inUse:       map[VolumeID]bool{},
			attachments: map[VolumeID]*attachment{},
		}
		m.nodes[name] = n
	}
	return n
}

func (m *Machine) find(k Key) *attachment {
	if n := m.nodes[k.Node]; n != nil {
		return n.attachments[k.Volume]
	}
	return nil
}

func (m *Machine) ensure(v Volume, name NodeName) *attachment {
	n := m.node(name)
	if n.attachments[v.ID] == nil {
		n.attachments[v.ID] = &attachment{volume: v, node: n}
	}
	return n.attachments[v.ID]
}

// decideAll goes through a node's attachments in a fixed order.
func (m *Machine) decideAll(n *node) {
	for _, id := range slices.Sorted(maps.Keys(n.attachments)) {
		if a := n.attachments[id]; a != nil {
			m.decide(a)
		}
	}
}

func (e Pod) apply(m *Machine) {
	var touched []*attachment
	kept := map[*attachment]want{}
	if old := m.pods[e.ID]; old != nil {
		for _, v := range old.Volumes {
			a := m.find(Key{v.ID, old.Node})
			if i := slices.IndexFunc(a.wants, func(w want) bool { return w.pod == old }); i >= 0 {
				kept[a], touched = a.wants[i], append(touched, a)
				a.wants = slices.Delete(a.wants, i, i+1)
			}
		}
	}
	delete(m.pods, e.ID)
	if len(e.Volumes) > 0 {
		m.pods[e.ID] = &e
	}
	for _, v := range e.Volumes {
		a := m.ensure(v, e.Node)
		if slices.ContainsFunc(a.wants, func(w want) bool { return w.pod == &e }) {
			continue
		}
		w, known := kept[a]
		w.pod = &e
		a.volume, a.wants = v, append(a.wants, w)
		if !known {
			touched = append(touched, a)
		}
	}
	for _, a := range touched {
		m.decide(a)
	}
}

func (e Node) apply(m *Machine) {
	n := m.node(e.Name)
	e.Ready = e.Ready && !e.Deleted
	if n.Node == e {
		return
	}
	if n.Ready && !e.Ready {
		n.unready = m.now
	}
	n.Node = e
	m.decideAll(n)
	m.sweep(n)
}

// sweep forgets a deleted node once nothing refers to it.
func (m *Machine) sweep(n *node) {
	if n.Deleted && len(n.attachments) == 0 {
		delete(m.nodes, n.Name)
	}
}

func (e Use) apply(m *Machine) {
	if e.InUse {
		m.node(e.Node).inUse[e.Volume] = true
	} else if n := m.nodes[e.Node]; n != nil {
		delete(n.inUse, e.Volume)
	}
	if a := m.find(e.Key); a != nil {
		if !e.InUse && !a.unwanted.IsZero() && a.problem == "" {
			a.retry = time.Time{} // it was only waiting to look again
		}
		m.decide(a)
	}
}

func (e Found) apply(m *Machine) {
	a := m.ensure(e.Volume, e.Node)
	if a.phase != detached {
		return
	}
	if e.Finding == Confirmed {
		m.enter(a, attached)
	} else {
		m.enter(a, uncertain)
	}
	a.forced = e.Finding == Revoked
	if !e.Since.IsZero() {
		a.since = e.Since
	}
	m.decide(a)
}

func (e Doubt) apply(m *Machine) {
	if a := m.find(e.Key); a != nil {
		a.retry = time.Time{}
		if a.phase == attached {
			m.enter(a, uncertain)
		}
		m.decide(a)
	}
}

func (e Disown) apply(m *Machine) {
	if a := m.find(e.Key); a != nil {
		m.enter(a, detached)
		m.decide(a)
	}
}

func (Start) apply(m *Machine) {
	m.started = true
	for _, name := range slices.Sorted(maps.Keys(m.nodes)) {
		if n := m.nodes[name]; n != nil {
			m.decideAll(n)
		}
	}
}

func (Tick) apply(*Machine) {}

// timers is a heap of attachments by when they are due.
type timers []*attachment

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].due.Before(t[j].due) }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].slot, t[j].slot = i+1, j+1
}

func (t *timers) Push(a any) {
	*t = append(*t, a.(*attachment))
	(*t)[len(*t)-1].slot = len(*t)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	a := (*t)[last]
	(*t)[last], *t, a.slot = nil, (*t)[:last], 0
	return a
}

// wake has an attachment decided again at a time, unless it is due sooner.
func (m *Machine) wake(a *attachment, at time.Time) {
	switch {
	case !at.After(m.now):
	case a.slot == 0:
		a.due = at
		heap.Push(&m.timers, a)
	case at.Before(a.due):
		a.due = at
		heap.Fix(&m.timers, a.slot-1)
	}
}
