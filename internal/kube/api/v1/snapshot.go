package v1

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/volume"
)

// The one-off tasks that are about snapshots. They have no volume.
const (
	// Snapshot takes snapshots at one instant. The controller changes it to DeleteSnapshot if their content goes first.
	Snapshot Task = "Snapshot"
	// FindSnapshot describes snapshots that exist.
	FindSnapshot Task = "FindSnapshot"
	// DeleteSnapshot deletes snapshots.
	DeleteSnapshot Task = "DeleteSnapshot"
)

// IsAboutSnapshots reports whether the task works on [OneOffSpec.Snapshots].
func (t Task) IsAboutSnapshots() bool {
	return t == Snapshot || t == FindSnapshot || t == DeleteSnapshot
}

// Snapshots are those of one VolumeSnapshotContent or VolumeGroupSnapshotContent.
type Snapshots struct {
	// ContentUID is the UID of that object.
	ContentUID types.UID `json:"contentUID,omitempty"`
	// Group is the id of the group, if the object is a VolumeGroupSnapshotContent.
	Group string `json:"group,omitempty"`
	// Name is the name of the VolumeSnapshot or the VolumeGroupSnapshot.
	Name string `json:"name,omitempty"`
	// Thin is set if the pool is to hold no space for overwriting the volumes.
	Thin bool `json:"thin,omitempty"`
	// MaxPause is how many nanoseconds writers may have to wait. Zero means the default.
	MaxPause int64 `json:"maxPause,omitempty"`
	// Members has one element for each snapshot.
	Members []SnapshotMember `json:"members,omitempty"`
}

// A SnapshotMember is one snapshot of a task.
type SnapshotMember struct {
	// ID names the snapshot on its node.
	// +required
	ID volume.SnapshotID `json:"id"`
	// Volume, in the task Snapshot, is the volume to take it of.
	Volume *VolumeSpec `json:"volume,omitempty"`
}

// A FoundSnapshot is a snapshot that is ready.
type FoundSnapshot struct {
	// ID names the snapshot on its node.
	ID volume.SnapshotID `json:"id"`
	// Volume is the id of the volume that it was taken of.
	Volume volume.ID `json:"volume"`
	// Taken is its instant, in nanoseconds since 1970.
	Taken int64 `json:"taken"`
	// Capacity is the size in bytes that the volume had.
	Capacity int64 `json:"capacity"`
}
