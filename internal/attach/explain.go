package attach

import (
	"fmt"
	"time"
)

const (
	// patience keeps quiet about the waits of an ordinary move.
	patience = 2 * time.Second
	// reminder is how often a wait is told again, so that its event does not expire.
	reminder = 10 * time.Minute
)

// tell has the pods of an attachment told what they wait for, or that it has come.
func (m *Machine) tell(a *attachment, wanted bool) {
	if waits := wanted && a.phase != attached; !waits {
		if a.waiting.IsZero() {
			return
		}
		for i := range a.wants {
			a.wants[i].said = ""
			if wanted {
				m.actions = append(
					m.actions,
					Notice{
						a.wants[i].pod,
						false,
						fmt.Sprintf("volume %s is attached to node %s", a.volume.Name, a.node.Name),
						m.now.Sub(a.waiting),
					},
				)
			}
		}
		a.waiting = time.Time{}
		m.counts.Waiting--
		return
	}
	if a.waiting.IsZero() {
		a.waiting = m.now
		m.counts.Waiting++
	}
	if from := a.waiting.Add(patience); m.now.Before(from) && a.problem == "" {
		m.wake(a, from)
		return
	}
	for i := range a.wants {
		w := &a.wants[i]
		if text := m.why(a, w.pod.Namespace); text != w.said || !m.now.Before(w.saidAt.Add(reminder)) {
			w.said, w.saidAt = text, m.now
			m.actions = append(m.actions, Notice{w.pod, true, text, m.now.Sub(a.waiting)})
		}
		m.wake(a, w.saidAt.Add(reminder))
	}
}

// why says what a wanted attachment waits for, to a reader in one namespace.
func (m *Machine) why(a *attachment, namespace string) string {
	name, node := a.volume.Name, a.node.Name
	switch holder := m.rival(a); {
	case holder != nil:
		return fmt.Sprintf(
			"volume %s can be on one node only, and node %s has held it since %s: %s",
			name,
			holder.node.Name,
			clock(holder.since),
			m.holding(holder, namespace),
		)
	case a.problem != "":
		return fmt.Sprintf("volume %s on node %s: %s; it is tried again by itself", name, node, a.problem)
	case a.phase == detaching:
		return fmt.Sprintf(
			"volume %s is being detached from node %s, and is attached again once that has ended",
			name,
			node,
		)
	case !a.node.Ready:
		return fmt.Sprintf("volume %s is being attached to node %s, which is not Ready", name, node)
	}
	return fmt.Sprintf(
		"volume %s is being attached to node %s, and its driver has not answered yet; if this lasts, see the log of its attacher, which for a Flex driver is that node's berth-node pod",
		name,
		node,
	)
}

// holding says why an attachment stands, when it will end, and what can be done.
func (m *Machine) holding(h *attachment, namespace string) string {
	failure := ""
	if h.problem != "" {
		failure = " (" + h.problem + ")"
	}
	taint := fmt.Sprintf(
		"if the node is powered off, `kubectl taint node %s node.kubernetes.io/out-of-service=nodeshutdown:NoExecute` or deleting the Node frees it at once",
		h.node.Name,
	)
	switch at, timed := m.deadline(h); {
	case h.forced:
		return "it is being detached by force" + failure
	case h.unwanted.IsZero() && h.node.Ready:
		return user(h, namespace) + " uses it there; it moves once that pod has ended"
	case h.unwanted.IsZero() && h.volume.Forcing == AsStock:
		return "that node is not Ready, and " + user(
			h,
			namespace,
		) + " wants it there until the pod is force-deleted; " + taint
	case h.unwanted.IsZero():
		return "that node is not Ready, and " + user(
			h,
			namespace,
		) + " wants it there until the pod is deleted and its grace has passed; " + taint
	case h.node.Ready && (h.node.inUse[h.volume.ID] || h.phase == uncertain && h.problem == ""):
		mounter := "berth-node pod"
		if h.volume.Forcing == AsStock {
			mounter = "kubelet"
		}
		return "that node has not unmounted it, and is never forced while it is Ready; the log of its " + mounter + " says why"
	case h.node.Ready:
		return "it is being detached" + failure
	case timed:
		return fmt.Sprintf("that node is not Ready, so it will be detached by force at %s; %s", clock(at), taint)
	case m.maxWait == 0:
		return "that node is not Ready, and no timer frees it, since --max-wait-for-unmount is 0; " + taint
	}
	return "that node is not Ready, and no timer frees it, since its driver does not declare remoteDetach; " + taint
}

// user names a pod that wants an attachment, if the reader may know of it.
func user(a *attachment, namespace string) string {
	for _, w := range a.wants {
		if w.pod.Namespace == namespace {
			return "pod " + w.pod.Name
		}
	}
	return "a pod of another namespace"
}

func clock(t time.Time) string { return t.UTC().Format(time.RFC3339) }
