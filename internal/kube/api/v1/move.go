package v1

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A VolumeMove asks for a claim's volume to be moved to another node, with the other volumes of its pods. Deleting it
// cancels the move, unless the volumes have been switched already.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:selectablefield:JSONPath=.spec.onDrain
// +kubebuilder:selectablefield:JSONPath=.status.from
// +kubebuilder:printcolumn:name=Claim,type=string,JSONPath=.spec.claim
// +kubebuilder:printcolumn:name=From,type=string,JSONPath=.status.from
// +kubebuilder:printcolumn:name=To,type=string,JSONPath=.status.to
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=.status.phase
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=.status.message
type VolumeMove struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec   MoveSpec   `json:"spec"`
	Status MoveStatus `json:"status,omitzero"`
}

// A VolumeMoveList is a list of moves.
//
// +kubebuilder:object:root=true
type VolumeMoveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []VolumeMove `json:"items"`
}

// MoveSpec says what is to be moved.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a move cannot be changed; delete it, and create another"
// +kubebuilder:validation:XValidation:rule="[has(self.claim), has(self.volume), has(self.snapshots)].exists_one(x, x)",message="name one of claim, volume and snapshots"
// +kubebuilder:validation:XValidation:rule="!has(self.class) || has(self.claim) && !has(self.to)",message="an import names a claim, and stays on its node"
// +kubebuilder:validation:XValidation:rule="!has(self.whileCordoned) || has(self.from)",message="whileCordoned needs the node in from"
// +kubebuilder:validation:XValidation:rule="!has(self.size) || has(self.class)",message="only an import has a size"
type MoveSpec struct {
	// Claim names a claim in the move's own namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="write only the claim's name, in lower case and without pvc/"
	Claim string `json:"claim,omitempty"`
	// Volume names a PersistentVolume that has no claim. Only a move in Berth's own namespace may name one.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="write only the PersistentVolume's name, in lower case and without pv/"
	Volume string `json:"volume,omitempty"`
	// Snapshots has snapshots of one node, each as NODE/ID. Only a move in Berth's own namespace may name any.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2000
	// +kubebuilder:validation:items:MaxLength=512
	Snapshots []string `json:"snapshots,omitempty"`
	// From, if set, is the node to move from. If the volume is on another by then, the move has nothing to do.
	// +kubebuilder:validation:MaxLength=253
	From string `json:"from,omitempty"`
	// To is the node to move to. Without it, Berth chooses one.
	// +kubebuilder:validation:MaxLength=253
	To string `json:"to,omitempty"`
	// OnDrain makes a move that stops no pod. It waits for a drain to do so, and lasts only while the node is cordoned.
	OnDrain bool `json:"onDrain,omitempty"`
	// WhileCordoned has the move cancelled when the node in From is no longer cordoned.
	WhileCordoned bool `json:"whileCordoned,omitempty"`
	// Class makes the move an import: the claim is of another provisioner, and becomes one of this class of Berth's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Class string `json:"class,omitempty"`
	// Size is the bytes that an imported claim asks for, if that is to be more than before.
	// +kubebuilder:validation:Minimum=1
	Size int64 `json:"size,omitempty"`
}

// A MovePhase says how far a move is.
//
// +kubebuilder:validation:Enum=Pending;Copying;Stopping;Switching;CleaningUp;Cancelling;Succeeded;Failed
type MovePhase string

// The phases. A move can be cancelled until it is switching.
const (
	// MovePending has not begun, and says what it waits for.
	MovePending MovePhase = "Pending"
	// MoveCopying copies in rounds while the pods run.
	MoveCopying MovePhase = "Copying"
	// MoveStopping stops the pods, and copies the last changes.
	MoveStopping MovePhase = "Stopping"
	// MoveSwitching makes the copies the volumes.
	MoveSwitching MovePhase = "Switching"
	// MoveCleaningUp erases the old copies, and sees that the pods find their node.
	MoveCleaningUp MovePhase = "CleaningUp"
	// MoveCancelling erases the new copies. The volumes are where they were.
	MoveCancelling MovePhase = "Cancelling"
	MoveSucceeded  MovePhase = "Succeeded"
	// MoveFailed has ended, and has left the volumes where they were.
	MoveFailed MovePhase = "Failed"
)

// Ended reports whether nothing more will happen.
func (p MovePhase) Ended() bool { return p == MoveSucceeded || p == MoveFailed }

// The types of a move's conditions.
const (
	// MoveProgressing is false while the move waits for somebody to do something. Its message says what.
	MoveProgressing = "Progressing"
	// MoveSwitched is true once the copies are the volumes.
	MoveSwitched = "Switched"
	// MoveComplete is true once the move has succeeded.
	MoveComplete = "Complete"
)

// MoveStatus shows how a move stands. The record that decides about data is in its assignments.
type MoveStatus struct {
	Phase MovePhase `json:"phase,omitempty"`
	// Message says what the move is doing, or what it waits for.
	Message string `json:"message,omitempty"`
	// From and To are the two nodes.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Claims has all the claims that move together.
	Claims   []string     `json:"claims,omitempty"`
	Progress MoveProgress `json:"progress,omitzero"`
	// Rejected has the nodes that were chosen and given up. Each of them ends one try.
	Rejected []string `json:"rejected,omitempty"`
	// LastRejection is when the last of them was given up. They are considered again some time later.
	LastRejection metav1.Time `json:"lastRejection,omitzero"`
	// WhyRejected says why the last of them was given up.
	WhyRejected string `json:"whyRejected,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MoveProgress counts the bytes of a move.
type MoveProgress struct {
	// Done and Total are those of the volume or the snapshot that is being copied. Total is 0 if it is not known.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Rounds counts the rounds that have ended, and Sent the data that they have sent.
	Rounds int64 `json:"rounds,omitempty"`
	Sent   int64 `json:"sent,omitempty"`
}

// WaitsFor returns what somebody has to see to before the move can go on, or "".
func (m *VolumeMove) WaitsFor() string {
	if !m.Status.Phase.Ended() && meta.IsStatusConditionFalse(m.Status.Conditions, MoveProgressing) {
		return m.Status.Message
	}
	return ""
}

// HasClaim reports whether the move is of a claim in its namespace, or takes that along.
func (m *VolumeMove) HasClaim(name string) bool {
	return name != "" && m.Spec.Claim == name || slices.Contains(m.Status.Claims, name)
}
