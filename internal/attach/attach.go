// Package attach decides where volumes are attached. It is a deterministic state
// machine: events and the time go in, and actions come out. It does no I/O, reads
// no clock and starts no goroutine, and an event costs work only for the
// attachments that it touches.
//
// The caller carries out Attach, Withdraw, Detach and Force, and answers each
// with Finished. It owes the machine three things:
//
//   - Calls for one Key act in order. A later one replaces an earlier one that
//     has not finished, whose answer is then ignored.
//   - An Attach is on record before it acts, so that a successor finds it.
//   - A Detach or Force succeeds only once no earlier Attach can still act.
package attach

import "time"

type (
	// A VolumeID is the same for all that lead to the same data.
	VolumeID string
	// A NodeName is a Node's.
	NodeName string
	// A PodID is never used twice.
	PodID string
)

// A Key names the attachment of one volume to one node.
type Key struct {
	Volume VolumeID
	Node   NodeName
}

// Forcing says what may take a volume from a node that has not let go of it.
type Forcing uint8

// The kinds of Forcing.
const (
	// ByOperator needs the out-of-service taint, or the Node's deletion.
	ByOperator Forcing = iota
	// ByTimer also allows the timer, since a detach really cuts the node off.
	ByTimer
	// AsStock is Kubernetes' own way: the timer, and the taint even on a Ready
	// node. A pod wants its volumes until it has ended, however dead its node is.
	AsStock
)

// A Volume is what the machine needs to know of one.
type Volume struct {
	ID      VolumeID
	Name    string // for people
	Multi   bool   // several nodes may have it at once
	Forcing Forcing
}

// An Event is something that the caller has learnt.
type Event interface{ apply(*Machine) }

// Pod says which volumes a scheduled pod wants. One that has ended or gone has none.
type Pod struct {
	ID              PodID
	Namespace, Name string
	Node            NodeName
	Volumes         []Volume
	// GraceEnds is set once the pod is being deleted.
	GraceEnds time.Time
}

// Node gives a node's condition. One that was never heard of is not Ready.
type Node struct {
	Name                         NodeName
	Ready, OutOfService, Deleted bool
}

// Use says whether a node reports a volume in use. It may be stale.
type Use struct {
	Key
	InUse bool
}

// A Finding is what a record says of an attachment.
type Finding uint8

// The findings.
const (
	Uncertain Finding = iota // an attach or a detach has begun
	Confirmed
	Revoked // a forced detach has begun
)

// Found reports the record of an attachment. It is ignored if the machine knows of one.
type Found struct {
	Volume  Volume
	Node    NodeName
	Finding Finding
	Since   time.Time
}

// Doubt says that an attachment may have changed by itself, as when a check finds
// it missing. What is wanted is done again at once.
type Doubt struct{ Key }

// Disown drops an attachment without detaching it, since its node now does its own.
type Disown struct{ Key }

// Start says that all there is has been reported. Nothing is done before it.
type Start struct{}

// Tick only passes the time; see Machine.Next.
type Tick struct{}

// Finished answers a Call.
type Finished struct {
	Call Call
	// Problem is why it failed, or "". After a failure anything may have happened.
	Problem string
	// InUse, after a Withdraw, is what the node reported once that was stored.
	InUse bool
}

// An Action is work for the caller.
type Action interface{ action() }

// A Verb is a kind of Call.
type Verb string

// The verbs. Each can be repeated.
const (
	Attach   Verb = "attach"   // and then let the node mount it
	Withdraw Verb = "withdraw" // let the node begin no new use, then look whether it has one
	Detach   Verb = "detach"
	Force    Verb = "force" // withdraw and detach, without the node's help
)

// A Call asks for one step.
type Call struct {
	Key
	Verb   Verb
	Serial uint64
	Cause  Cause // of a Force, the first time
}

// A Cause is why a detach is forced.
type Cause string

// The causes.
const (
	Timeout      Cause = "timeout"
	OutOfService Cause = "out-of-service"
	NodeDeleted  Cause = "node-deleted"
)

// A Notice is a sentence for a pod's owner.
type Notice struct {
	Pod     *Pod
	Waiting bool // else the volume has been attached
	Text    string
	Waited  time.Duration
}

// Forgotten says that the machine is done with a Key.
type Forgotten struct{ Key }

func (Call) action()      {}
func (Notice) action()    {}
func (Forgotten) action() {}
