package attach

import (
	"container/heap"
	"slices"
	"time"
)

const (
	firstBackoff = 500 * time.Millisecond
	maxBackoff   = 2 * time.Minute
)

// A rule is a safety rule. Each has a name so that a test can turn it off, and show that the simulation then fails.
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
	stillListing, forgotten := !m.started && m.obeys(ruleRebuild), m.find(a.key()) != a
	if stillListing || forgotten {
		return
	}
	if a.timerSlot != 0 {
		heap.Remove(&m.timers, a.timerSlot-1)
	}
	wanted := slices.ContainsFunc(a.wants, func(w want) bool { return m.podStillWants(a, w.pod) })
	if wasWanted := a.unwantedSince.IsZero(); wanted != wasWanted {
		a.unwantedSince = time.Time{}
		if !wanted {
			a.unwantedSince = m.now
		}
		if !a.forced {
			a.problem, a.backoff, a.retryAt = "", 0, time.Time{}
		}
	}
	needsAttach := wanted && (a.phase == detached || a.phase == uncertain)
	m.setBlocked(a, needsAttach && m.conflicting(a) != nil)
	m.startNextCall(a, wanted)
	m.wakeAt(a, a.retryAt)
	m.notifyPods(a, wanted)
	if a.phase == detached && len(a.wants) == 0 {
		delete(a.node.attachments, a.volume.ID)
		m.forgetIfDeleted(a.node)
		m.actions = append(m.actions, Forgotten{a.key()})
	}
	if c := m.volumes[a.volume.ID]; c != nil && !slices.Contains(c.blocked, a) {
		for _, other := range slices.Clone(c.blocked) { // They may now be able to attach, or have a new reason to wait.
			m.decide(other)
		}
	}
}

// podStillWants reports whether a pod still counts as wanting its volume. A pod that is being deleted on a node that is
// not Ready stops counting when its grace period ends, or at once if the node is out of service or deleted.
func (m *Machine) podStillWants(a *attachment, pod *Pod) bool {
	if n := a.node; pod.GraceEnds.IsZero() || n.Ready || a.volume.Forcing == AsStock {
		return true
	} else if n.OutOfService || n.Deleted {
		return false
	}
	m.wakeAt(a, pod.GraceEnds)
	return m.now.Before(pod.GraceEnds)
}

// startNextCall asks for the call that brings an attachment closer to its wanted state, if one is due.
func (m *Machine) startNextCall(a *attachment, wanted bool) {
	if !wanted && a.phase != detached && !a.forced {
		if cause := m.causeToForce(a); cause != "" {
			a.forced = true
			m.call(a, detaching, Force, cause)
		}
	}
	switch {
	case a.phase == detaching, m.now.Before(a.retryAt):
		// Wait for the detach to finish, or for the backoff to pass.
	case a.forced:
		m.call(a, detaching, Force, "")
	case wanted:
		if a.phase != attaching && a.phase != attached && m.conflicting(a) == nil {
			m.call(a, attaching, Attach, "")
		}
	case a.phase != detached && a.phase != withdrawing && !a.node.inUse[a.volume.ID]:
		m.call(a, withdrawing, Withdraw, "")
	}
}

// conflicting returns the attachment on another node that keeps a single-node volume from being attached here, or nil.
// If there are several, it picks by node name, so that the result is deterministic.
func (m *Machine) conflicting(a *attachment) (first *attachment) {
	c := m.volumes[a.volume.ID]
	if c == nil || a.volume.Multi || !m.obeys(ruleExclusive) {
		return nil
	}
	for _, other := range c.holders {
		conflicts := other != a && (other.phase == attached || m.obeys(ruleUncertain))
		if conflicts && (first == nil || other.node.Name < first.node.Name) {
			first = other
		}
	}
	return first
}

// causeToForce says why an unwanted attachment must be force-detached now, or returns "". If its deadline is still
// ahead, it sets the timer.
func (m *Machine) causeToForce(a *attachment) Cause {
	n := a.node
	switch {
	case n.OutOfService && (!n.Ready || a.volume.Forcing == AsStock):
		return OutOfService
	case n.Deleted:
		return NodeDeleted
	}
	at, hasDeadline := m.forceDeadline(a)
	if hasDeadline && (!m.now.Before(at) || !m.obeys(ruleTimer)) {
		return Timeout
	} else if hasDeadline {
		m.wakeAt(a, at)
	}
	return ""
}

// forceDeadline returns when an unwanted attachment will be force-detached. The wait counts only while the node is not
// Ready, so that a slow unmount and a short outage do not add up.
func (m *Machine) forceDeadline(a *attachment) (at time.Time, hasDeadline bool) {
	nodeReady := a.node.Ready && m.obeys(ruleReady)
	needsOperator := a.volume.Forcing == ByOperator && m.obeys(ruleCutOff)
	if nodeReady || needsOperator || m.maxWait == 0 {
		return at, false
	}
	at = a.unwantedSince
	if a.node.notReadySince.After(at) {
		at = a.node.notReadySince
	}
	return at.Add(m.maxWait), true
}

// call asks the caller for one step, which replaces any call in progress.
func (m *Machine) call(a *attachment, p phase, verb Verb, cause Cause) {
	m.setPhase(a, p)
	m.serial++
	a.serial, a.retryAt = m.serial, time.Time{}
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
		m.setPhase(a, attached)
	case e.Problem != "" && (verb != Withdraw || m.obeys(ruleWithdrawn)):
		m.retryLater(a, string(verb)+" failed: "+e.Problem)
	case verb == Attach:
		m.setPhase(a, attached)
	case verb != Withdraw: // A Detach or a Force succeeded. The remaining cases are for a Withdraw.
		m.setPhase(a, detached)
	case e.InUse && m.obeys(ruleLookAgain):
		// Check again after a backoff. A report that the use has ended cuts that short, but may never come.
		m.retryLater(a, "")
	case a.unwantedSince.IsZero(): // A pod wants the volume again, so it has to be attached again.
		m.setPhase(a, uncertain)
	default:
		m.call(a, detaching, Detach, "")
	}
	m.decide(a)
}

// retryLater marks an attachment as uncertain, and schedules its next call with exponential backoff.
func (m *Machine) retryLater(a *attachment, problem string) {
	m.setPhase(a, uncertain)
	a.backoff = min(max(2*a.backoff, firstBackoff), maxBackoff)
	a.problem, a.retryAt = problem, m.now.Add(a.backoff)
}

// setPhase changes an attachment's phase. The answer to any call in progress will be ignored.
func (m *Machine) setPhase(a *attachment, p phase) {
	was := a.phase
	a.phase, a.serial = p, 0
	if p == attached || p == detached {
		a.forced, a.problem, a.backoff, a.retryAt = false, "", 0, time.Time{}
	}
	switch id := a.volume.ID; {
	case was == detached && p != detached:
		if m.volumes[id] == nil {
			m.volumes[id] = &volumeState{holders: map[NodeName]*attachment{}}
		}
		m.volumes[id].holders[a.node.Name], a.since = a, m.now
		m.counts.Held++
	case was != detached && p == detached:
		delete(m.volumes[id].holders, a.node.Name)
		m.counts.Held--
	}
}

// setBlocked adds an attachment to those that wait for the volume to leave another node, or removes it.
func (m *Machine) setBlocked(a *attachment, blocked bool) {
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
