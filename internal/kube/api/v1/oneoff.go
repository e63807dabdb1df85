package v1

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/volume"
)

// The one-off tasks. The controller deletes the assignment once it has taken the answer.
const (
	// Provision creates a claim's volume. The controller changes it to Delete if the claim goes first.
	Provision Task = "Provision"
	// Restore is Provision for a volume that has a source. Its assignment is named after Provision.
	Restore Task = "Restore"
	// Grow enlarges a volume's device and filesystem.
	Grow Task = "Grow"
	// Delete deletes a volume that Berth created.
	Delete Task = "Delete"
	// Wipe empties the disk or directory of a local PV.
	Wipe Task = "Wipe"
	// Fence detaches a volume from another node.
	Fence Task = "Fence"
)

// Provisions reports whether the task creates a volume.
func (t Task) Provisions() bool { return t == Provision || t == Restore }

// OneOffSpec is the part of the spec that only a one-off task has.
type OneOffSpec struct {
	// From is the node that a Fence detaches the volume from.
	From string `json:"from,omitempty"`
	// Snapshots are those to take, find or delete. Unknown fields are kept, as they are in the volume.
	// +kubebuilder:pruning:PreserveUnknownFields
	Snapshots *Snapshots `json:"snapshots,omitempty"`
}

// OneOffOptions is the part of the volume that only a one-off task has.
type OneOffOptions struct {
	// Pooled, in a Provision, is set if the volume is to be in one of the node's pools.
	Pooled bool `json:"pooled,omitempty"`
	// VolumeContext, in a Delete, has the options that the driver returned when it created the volume.
	VolumeContext map[string]string `json:"kept,omitempty"`
	// Wipe is the method by which the data is erased. A Provision only checks that the node knows it.
	Wipe volume.WipeMethod `json:"wipe,omitempty"`
	// PVUID is the UID of the PV that a Delete or a Wipe reclaims.
	PVUID types.UID `json:"of,omitempty"`
	// Discovered, in a Wipe, is set if the node's agent offered the disk.
	Discovered bool `json:"discovered,omitempty"`
	// Drive, in a Wipe, is the id of the drive that a discovered disk was on when it was offered.
	Drive string `json:"drive,omitempty"`
	// Neighbours has the paths of the node's other volumes, which a Wipe must spare.
	Neighbours map[string]string `json:"neighbours,omitempty"`
}

// OneOffStatus is the part of the status that only a one-off task has.
type OneOffStatus struct {
	// MayHaveSideEffects is set unless every try of a one-off task was refused before it changed anything.
	MayHaveSideEffects bool `json:"touched,omitempty"`
	// Capacity is the size in bytes after a Provision or a Grow.
	Capacity int64 `json:"capacity,omitempty"`
	// VolumeContext has the options that the driver returned from a Provision.
	VolumeContext map[string]string `json:"kept,omitempty"`
	// FSType, after a Restore, is the filesystem that the volume got from its source.
	FSType string `json:"fsType,omitempty"`
	// Snapshots are the result of a Snapshot or a FindSnapshot, in the order of the members.
	Snapshots []FoundSnapshot `json:"snapshots,omitempty"`
}
