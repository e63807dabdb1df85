package attach

import (
	"container/heap"
	"slices"
	"time"
)

const (
	firstBackoff = 500 * time.Millisecond
	lastBackoff  = 2 * time.Minute
)

// A rule is one of the things that keep data safe.
type rule string

const (
	ruleExclusive  rule = "a single-node volume is attached to one node"
	ruleUncertain  rule = "an attachment that is uncertain or under way counts"
	ruleLookAgain  rule = "use is checked after the withdrawal"
	ruleWithdrawn  rule = "no detach follows a withdrawal that failed"
	ruleReady      rule = "a Ready node is not forced"
	ruleTimer      rule = "the timer runs out before a forced detach"
	ruleCutOff     rule = "the timer is only for drivers that cut a node off"
	ruleRebuild    rule = "nothing is done before all is known"
	ruleLateAnswer rule = "the answer to a replaced call is ignored"
	ruleReattach   rule = "a failed detach leaves the attachment uncertain"
)

func (m *Machine) obeys(r rule) bool { return m.waived != r }

// decide takes the next step for one attachment, and sets its timer.
func (m *Machine) decide(a *attachment) {
	if !m.started && m.obeys(ruleRebuild) || m.find(a.key()) != a {
		return
	}
	if a.slot != 0 {
		heap.Remove(&m.timers, a.slot-1)
	}
	wanted := slices.ContainsFunc(a.wants, func(w want) bool { return m.stillWants(a, w.pod) })
	if wanted != a.unwanted.IsZero() {
		a.unwanted = time.Time{}
		if !wanted {
			a.unwanted = m.now
		}
		if !a.forced {
			a.problem, a.backoff, a.retry = "", 0, time.Time{}
		}
	}
	m.queue(a, wanted && (a.phase == detached || a.phase == uncertain) && m.rival(a) != nil)
	m.act(a, wanted)
	m.wake(a, a.retry)
	m.tell(a, wanted)
	if a.phase == detached && len(a.wants) == 0 {
		delete(a.node.attachments, a.volume.ID)
		m.sweep(a.node)
		m.actions = append(m.actions, Forgotten{a.key()})
	}
	if c := m.volumes[a.volume.ID]; c != nil && !slices.Contains(c.blocked, a) {
		for _, other := range slices.Clone(c.blocked) { // they may go on, or have more to say
			m.decide(other)
		}
	}
}

// stillWants reports whether a pod's wish stands.
func (m *Machine) stillWants(a *attachment, pod *Pod) bool {
	if n := a.node; pod.GraceEnds.IsZero() || n.Ready || a.volume.Forcing == AsStock {
		return true
	} else if n.OutOfService || n.Deleted {
		return false
	}
	m.wake(a, pod.GraceEnds)
	return m.now.Before(pod.GraceEnds)
}

func (m *Machine) act(a *attachment, wanted bool) {
	if !wanted && a.phase != detached && !a.forced {
		if cause := m.cause(a); cause != "" {
			a.forced = true
			m.call(a, detaching, Force, cause)
		}
	}
	switch {
	case a.phase == detaching, m.now.Before(a.retry):
	case a.forced:
		m.call(a, detaching, Force, "")
	case wanted:
		if a.phase != attaching && a.phase != attached && m.rival(a) == nil {
			m.call(a, attaching, Attach, "")
		}
	case a.phase != detached && a.phase != withdrawing && !a.node.inUse[a.volume.ID]:
		m.call(a, withdrawing, Withdraw, "")
	}
}

// rival returns an attachment that keeps this one from being made.
func (m *Machine) rival(a *attachment) (first *attachment) {
	c := m.volumes[a.volume.ID]
	if c == nil || a.volume.Multi || !m.obeys(ruleExclusive) {
		return nil
	}
	for _, other := range c.holders {
		if other != a && (other.phase == attached || m.obeys(ruleUncertain)) &&
			(first == nil || other.node.Name < first.node.Name) {
			first = other
		}
	}
	return first
}

// cause says why an unwanted attachment is to be forced now, if it is.
func (m *Machine) cause(a *attachment) Cause {
	n := a.node
	switch {
	case n.OutOfService && (!n.Ready || a.volume.Forcing == AsStock):
		return OutOfService
	case n.Deleted:
		return NodeDeleted
	}
	at, ever := m.deadline(a)
	if ever && (!m.now.Before(at) || !m.obeys(ruleTimer)) {
		return Timeout
	} else if ever {
		m.wake(a, at)
	}
	return ""
}

// deadline returns when the timer of an unwanted attachment runs out. It runs only
// while the node is not Ready, so that a slow unmount and a short outage do not add up.
func (m *Machine) deadline(a *attachment) (at time.Time, ever bool) {
	if a.node.Ready && m.obeys(ruleReady) || m.maxWait == 0 || a.volume.Forcing == ByOperator && m.obeys(ruleCutOff) {
		return at, false
	}
	at = a.unwanted
	if a.node.unready.After(at) {
		at = a.node.unready
	}
	return at.Add(m.maxWait), true
}

func (m *Machine) call(a *attachment, p phase, verb Verb, cause Cause) {
	m.enter(a, p)
	m.serial++
	a.serial, a.retry = m.serial, time.Time{}
	m.actions = append(m.actions, Call{a.key(), verb, a.serial, cause})
}

func (e Finished) apply(m *Machine) {
	a := m.find(e.Call.Key)
	if a == nil || a.serial != e.Call.Serial && m.obeys(ruleLateAnswer) {
		return
	}
	verb := e.Call.Verb
	switch {
	case e.Problem != "" && verb == Detach && !m.obeys(ruleReattach):
		m.enter(a, attached)
	case e.Problem != "" && (verb != Withdraw || m.obeys(ruleWithdrawn)):
		m.later(a, string(verb)+" failed: "+e.Problem)
	case verb == Attach:
		m.enter(a, attached)
	case verb != Withdraw:
		m.enter(a, detached)
	case e.InUse && m.obeys(ruleLookAgain):
		// The report that the use has ended cuts this short, but it may never come.
		m.later(a, "")
	case a.unwanted.IsZero():
		m.enter(a, uncertain)
	default:
		m.call(a, detaching, Detach, "")
	}
	m.decide(a)
}

// later leaves an attachment uncertain until its next try.
func (m *Machine) later(a *attachment, problem string) {
	m.enter(a, uncertain)
	a.backoff = min(max(2*a.backoff, firstBackoff), lastBackoff)
	a.problem, a.retry = problem, m.now.Add(a.backoff)
}

// enter changes an attachment's phase, which ends any call that was under way.
func (m *Machine) enter(a *attachment, p phase) {
	was := a.phase
	a.phase, a.serial = p, 0
	if p == attached || p == detached {
		a.forced, a.problem, a.backoff, a.retry = false, "", 0, time.Time{}
	}
	switch id := a.volume.ID; {
	case was == detached && p != detached:
		if m.volumes[id] == nil {
			m.volumes[id] = &contest{holders: map[NodeName]*attachment{}}
		}
		m.volumes[id].holders[a.node.Name], a.since = a, m.now
		m.counts.Held++
	case was != detached && p == detached:
		delete(m.volumes[id].holders, a.node.Name)
		m.counts.Held--
	}
}

// queue puts an attachment among its volume's blocked ones, or takes it out.
func (m *Machine) queue(a *attachment, blocked bool) {
	c := m.volumes[a.volume.ID]
	if c == nil {
		return
	}
	if i := slices.Index(c.blocked, a); blocked && i < 0 {
		c.blocked = append(c.blocked, a)
	} else if !blocked && i >= 0 {
		c.blocked = slices.Delete(c.blocked, i, i+1)
	}
	if len(c.holders)+len(c.blocked) == 0 {
		delete(m.volumes, a.volume.ID)
	}
}
