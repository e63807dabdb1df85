package v1

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// Volume is all that an agent is told about a volume. It holds no secret.
type Volume struct {
	VolumeSpec `json:",inline"`

	// PV names the volume's PersistentVolume, if it has one.
	PV string `json:"pv,omitempty"`
	// Shared is set if other nodes reach the same data by the same name.
	Shared bool `json:"shared,omitempty"`
	// GrowTo is the size in bytes that a Grow asks for. In an attachment, it is the size to which the device has
	// grown while the filesystem has not.
	GrowTo int64 `json:"growTo,omitempty"`

	AttachmentOptions `json:",inline"`
	OneOffOptions     `json:",inline"`
}

// VolumeSpec says what a volume is, whatever the task.
type VolumeSpec struct {
	// ID names the volume on a node.
	// +required
	ID volume.ID `json:"id"`
	// Name is the name that the driver is given.
	Name string `json:"name"`
	// Driver names the driver that serves the volume.
	// +required
	Driver string `json:"driver"`
	// FSType is the type of the volume's filesystem.
	FSType string `json:"fsType,omitempty"`
	// Options are the driver's options.
	Options map[string]string `json:"options,omitempty"`
	// MountOptions are the options with which the filesystem is mounted.
	MountOptions []string `json:"mountOptions,omitempty"`
	// Block is set if pods get a raw device.
	Block bool `json:"block,omitempty"`
	// ReadOnly is set if no pod may write.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Size is the volume's size in bytes, before any growth that the task asks for.
	Size int64 `json:"size,omitempty"`
	// Pod is the owner of an inline volume.
	Pod *Pod `json:"pod,omitempty"`
	// Dynamic is set if the driver creates and deletes the storage.
	Dynamic bool `json:"dynamic,omitempty"`
	// MustExist is set if the storage was made earlier, and must not be made again.
	MustExist bool `json:"mustExist,omitempty"`
	// Claim is the "namespace/name" of the claim for which the volume was made.
	Claim string `json:"claim,omitempty"`
	// Class is that claim's storage class.
	Class string `json:"class,omitempty"`
	// AccessModes are that claim's access modes.
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	// Source is what the volume is made from, if it does not start empty.
	Source *Source `json:"source,omitempty"`
	// KeySecret is the "namespace/name" of the Secret in which kubelet finds an encrypted volume's passphrase.
	KeySecret string `json:"keySecret,omitempty"`
}

// A Source is a snapshot or a volume on the node that makes a volume from it. At most one field is set.
type Source struct {
	Snapshot volume.SnapshotID `json:"snapshot,omitempty"`
	Volume   volume.ID         `json:"volume,omitempty"`
}

// Pod identifies a pod.
type Pod struct {
	Namespace      string `json:"namespace,omitempty"`
	Name           string `json:"name,omitempty"`
	UID            string `json:"uid,omitempty"`
	ServiceAccount string `json:"serviceAccount,omitempty"`
}
