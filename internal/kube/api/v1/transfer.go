package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/volume"
)

// The tasks of a transfer. They have no volume, and last for as long as the transfer does.
const (
	// Receive is the task of the node that gets the copies. Its spec is the transfer's record: each decision is one
	// write to it, and the other node's task follows.
	Receive Task = "Receive"
	// Send is the task of the node that has the volumes or the snapshots.
	Send Task = "Send"
	// Import copies the directory of another provisioner's PV into a new volume on the same node.
	Import Task = "Import"
)

// IsTransfer reports whether the task works on [Spec.Transfer].
func (t Task) IsTransfer() bool { return t == Receive || t == Send || t == Import }

// A Step is how far the controller has taken a transfer.
//
// +kubebuilder:validation:Enum=Copy;Seal;Switch;Release;Undo
type Step string

// The steps, as package move describes them.
const (
	StepCopy    Step = "Copy"
	StepSeal    Step = "Seal"
	StepSwitch  Step = "Switch"
	StepRelease Step = "Release"
	StepUndo    Step = "Undo"
)

// A Transfer is one try at copying volumes or snapshots from one node to another.
type Transfer struct {
	// ID names this try.
	ID   string `json:"id"`
	Step Step   `json:"step"`
	// Epoch rises with each change of the step.
	Epoch int64 `json:"epoch"`
	// Since is when the step began.
	Since metav1.Time `json:"since"`
	// For is the VolumeMove that it serves, or the claim that is to be filled from its snapshot.
	For Requester `json:"for"`
	// Source and Target are the two nodes.
	Source string `json:"source"`
	Target string `json:"target"`
	// Peer is the other node's agent, once that has answered.
	Peer      Peer               `json:"peer,omitzero"`
	Volumes   []TransferVolume   `json:"volumes,omitempty"`
	Snapshots []TransferSnapshot `json:"snapshots,omitempty"`
	// KeepsSource is set if the snapshot is only lent to the target, to make a claim's volume from.
	KeepsSource bool `json:"keepsSource,omitempty"`
	// HasPods is set if a pod is expected to follow the volumes.
	HasPods bool `json:"hasPods,omitempty"`
}

// A Requester is a namespaced object that asks for a transfer.
type Requester struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// A Peer is the other agent of a transfer.
type Peer struct {
	// Key is its public key. No other is accepted.
	Key string `json:"key,omitempty"`
	// Address is the sender's HOST:PORT.
	Address string `json:"address,omitempty"`
}

// A TransferVolume is one volume of a transfer.
type TransferVolume struct {
	VolumeSpec `json:",inline"`
	// PV and PVUID identify the PersistentVolume that it had when the transfer began.
	PV    string    `json:"pv"`
	PVUID types.UID `json:"pvUID"`
	// Wipe is the method by which a copy that is left over is erased.
	Wipe volume.WipeMethod `json:"wipe,omitempty"`
	// Path, in an Import, is the directory to copy.
	Path string `json:"path,omitempty"`
	// NewPV is the PersistentVolume that takes the old one's place, as JSON. It is stored before anything is deleted.
	NewPV string `json:"newPV,omitempty"`
	// NewClaim, in an Import, is the same for the claim.
	NewClaim string `json:"newClaim,omitempty"`
}

// A TransferSnapshot is one snapshot of a transfer.
type TransferSnapshot struct {
	// ID names it on the source, and As on the target.
	ID volume.SnapshotID `json:"id"`
	As volume.SnapshotID `json:"as"`
	// Of, if set, is the volume of which the source takes it for this transfer.
	Of volume.ID `json:"of,omitempty"`
	// Pool is the pool that is to hold it on the target.
	Pool string `json:"pool"`
}

// TransferStatus is an agent's answer to a transfer.
type TransferStatus struct {
	// Reached is the last epoch whose step the agent has carried out.
	Reached int64 `json:"reached,omitempty"`
	// Accepted is set by the target before it lets anything use its copies. The transfer cannot be undone after that.
	Accepted bool `json:"accepted,omitempty"`
	// Key is the agent's public key, and Port is where the source listens.
	Key  string `json:"key,omitempty"`
	Port int32  `json:"port,omitempty"`
	// Users has the pods that keep the source from sealing the volumes.
	Users []types.UID `json:"users,omitempty"`
	// Done and Total count the bytes that the source is sending. Total is 0 if it is not known.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Verifying is set while the source checks what the target has written.
	Verifying bool `json:"verifying,omitempty"`
	// Rounds counts the target's rounds, LastRound the bytes of the last, and Received those of all.
	Rounds    int64 `json:"rounds,omitempty"`
	LastRound int64 `json:"lastRound,omitempty"`
	Received  int64 `json:"received,omitempty"`
	// NextRound is when a target that has caught up copies again.
	NextRound *metav1.Time `json:"nextRound,omitempty"`
	// Refused, in an Import, is set if another try would fail in the same way.
	Refused bool `json:"refused,omitempty"`
	// Stamp, in an Import, identifies the state of the directory that was copied. Capacity is the new volume's.
	Stamp    string `json:"stamp,omitempty"`
	Capacity int64  `json:"capacity,omitempty"`
}
