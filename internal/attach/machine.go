package attach

import (
	"container/heap"
	"maps"
	"slices"
	"time"
)

// A Machine tracks pods, nodes and attachments, and decides what to attach and detach. It is not safe for concurrent
// use.
type Machine struct {
	maxWait time.Duration
	started bool
	serial  uint64
	waived  rule // Only the test that shows each rule to be needed sets this.

	pods    map[PodID]*Pod
	nodes   map[NodeName]*node
	volumes map[VolumeID]*volumeState
	timers  timers
	counts  Counts

	now     time.Time
	actions []Action
}

// Counts say how many attachments there are.
type Counts struct {
	Held    int // Held counts those that are attached, or may be.
	Waiting int // Waiting counts those that are wanted and not yet confirmed.
}

type node struct {
	Node
	notReadySince time.Time
	inUse         map[VolumeID]bool
	attachments   map[VolumeID]*attachment
}

// A volumeState has the attachments that compete for one volume.
type volumeState struct {
	holders map[NodeName]*attachment // These are attached, or may be.
	blocked []*attachment            // These wait for the holders to detach, in order of arrival.
}

type phase uint8

const (
	detached phase = iota
	attaching
	attached
	uncertain // No call is in progress, and the volume may or may not be attached.
	withdrawing
	detaching
)

// An attachment is the state of one volume on one node.
type attachment struct {
	volume Volume
	node   *node
	wants  []want

	phase  phase
	serial uint64    // This identifies the call in progress, and is 0 if there is none.
	forced bool      // A forced detach has begun, and cannot be cancelled.
	since  time.Time // This is when it last left the phase detached.

	unwantedSince time.Time // It is zero while the attachment is wanted.
	waitingSince  time.Time // It is zero unless the attachment is wanted and not confirmed.
	problem       string    // This says why the last call failed.
	backoff       time.Duration
	retryAt       time.Time

	due       time.Time // This is when its timer fires.
	timerSlot int       // This is its index in Machine.timers plus 1, or 0 if it has no timer.
}

// A want is one pod's need for an attachment, with the last notice that the pod was given.
type want struct {
	pod       *Pod
	notice    string
	noticedAt time.Time
}

func (a *attachment) key() Key { return Key{a.volume.ID, a.node.Name} }

// New returns a machine. An unwanted volume is force-detached from a node that is not Ready after maxWait, if its
// Forcing allows that. A maxWait of 0 means never.
func New(maxWait time.Duration) *Machine {
	return &Machine{
		maxWait: maxWait,
		pods:    map[PodID]*Pod{},
		nodes:   map[NodeName]*node{},
		volumes: map[VolumeID]*volumeState{},
	}
}

// Step applies one event, and returns the actions that follow from it. The time must not run backwards.
func (m *Machine) Step(now time.Time, e Event) []Action {
	m.now, m.actions = now, nil
	e.apply(m)
	for len(m.timers) > 0 && !m.timers[0].due.After(now) {
		m.decide(heap.Pop(&m.timers).(*attachment))
	}
	return m.actions
}

// Next returns when the machine needs its next Tick, or the zero time if no timer is set.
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
			Node:          Node{Name: name},
			notReadySince: m.now,
			inUse:         map[VolumeID]bool{},
			attachments:   map[VolumeID]*attachment{},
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
		n.notReadySince = m.now
	}
	n.Node = e
	m.decideAll(n)
	m.forgetIfDeleted(n)
}

// forgetIfDeleted forgets a deleted node once it has no attachments.
func (m *Machine) forgetIfDeleted(n *node) {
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
		if !e.InUse && !a.unwantedSince.IsZero() && a.problem == "" {
			a.retryAt = time.Time{} // It was only waiting for this use to end.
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
		m.setPhase(a, attached)
	} else {
		m.setPhase(a, uncertain)
	}
	a.forced = e.Finding == Revoked
	if !e.Since.IsZero() {
		a.since = e.Since
	}
	m.decide(a)
}

func (e Doubt) apply(m *Machine) {
	if a := m.find(e.Key); a != nil {
		a.retryAt = time.Time{}
		if a.phase == attached {
			m.setPhase(a, uncertain)
		}
		m.decide(a)
	}
}

func (e Disown) apply(m *Machine) {
	if a := m.find(e.Key); a != nil {
		m.setPhase(a, detached)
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
	t[i].timerSlot, t[j].timerSlot = i+1, j+1
}

func (t *timers) Push(a any) {
	*t = append(*t, a.(*attachment))
	(*t)[len(*t)-1].timerSlot = len(*t)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	a := (*t)[last]
	(*t)[last], *t, a.timerSlot = nil, (*t)[:last], 0
	return a
}

// wakeAt sets an attachment's timer, unless it is already due sooner or the time has passed.
func (m *Machine) wakeAt(a *attachment, at time.Time) {
	switch {
	case !at.After(m.now):
	case a.timerSlot == 0:
		a.due = at
		heap.Push(&m.timers, a)
	case at.Before(a.due):
		a.due = at
		heap.Fix(&m.timers, a.timerSlot-1)
	}
}
