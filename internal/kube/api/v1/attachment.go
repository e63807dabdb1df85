package v1

import (
	"slices"

	"github.com/berth-storage/berth/internal/volume"
)

// The tasks of an attachment. One assignment records the attachment of one volume to one node for as long as that
// lasts, and the controller changes its task.
const (
	// Attach is the only task under which the node may begin to use the volume.
	Attach Task = "Attach"
	// Withdraw keeps the volume attached, but allows no new use.
	Withdraw Task = "Withdraw"
	// Detach has the node detach the volume.
	Detach Task = "Detach"
	// Revoke says that the volume was taken from the node, which must drop its mounts without flushing them.
	Revoke Task = "Revoke"
	// Disown has the node forget the volume, because somebody else will detach it.
	Disown Task = "Disown"
)

// IsAttachment reports whether the task is one of an attachment's.
func (t Task) IsAttachment() bool {
	return slices.Contains([]Task{Attach, Withdraw, Detach, Revoke, Disown}, t)
}

// AttachmentSpec is the part of the spec that only an attachment has.
type AttachmentSpec struct {
	// Attempt is raised to have an attachment's task done again.
	Attempt int64 `json:"attempt,omitempty"`
	// Fenced is set once a revoked attachment no longer keeps other nodes from the volume.
	Fenced bool `json:"fenced,omitempty"`
}

// AttachmentOptions is the part of the volume that only an attachment has.
type AttachmentOptions struct {
	// Content is "new" or "used", if that is known. It decides whether the attached device may be formatted.
	Content volume.Content `json:"content,omitempty"`
	// RemoteDetach is set if the driver promises that another node can detach the volume from this one.
	RemoteDetach bool `json:"remoteDetach,omitempty"`
	// UniqueName is the attached volume's name in the Node's status, if kubelet mounts it without CSI.
	UniqueName string `json:"listed,omitempty"`
}

// AttachmentStatus is the part of the status that only an attachment has.
type AttachmentStatus struct {
	// Device is the path of the attached device.
	Device string `json:"device,omitempty"`
	// InUse is set before the node attaches or mounts the volume, and cleared after it has unmounted it.
	InUse bool `json:"inUse,omitempty"`
	// Used is set before a pod is given the attached volume, which must never be formatted afterwards.
	Used bool `json:"used,omitempty"`
}

// HoldsVolume reports whether this is the record of an attachment that may still exist.
func (a *Assignment) HoldsVolume() bool {
	return a.Spec.Task.IsAttachment() && a.Spec.Task != Disown && !a.Spec.Fenced
}

// Attached reports whether the node may use the volume: the controller wants it attached, and the agent has done
// that. The assignment may be nil.
func (a *Assignment) Attached() bool {
	return a != nil && a.Spec.Task == Attach && a.Outcome() == Done
}
