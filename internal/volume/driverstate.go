package volume

import "strings"

// Content is what is on record about a device's data. It decides whether the
// device may be formatted.
type Content string

// The states of Content.
const (
	ContentUnknown Content = ""
	ContentNew     Content = "new"  // It was created by a driver's provision, or was found blank.
	ContentUsed    Content = "used" // It has been mounted, or handed over as a raw device.
)

// DriverState is what a driver keeps about a volume. The manager stores it after every call, also after one that
// has failed.
type DriverState struct {
	// Capacity is the size that was measured or promised, or 0 if it is unknown.
	Capacity int64 `json:"capacity,omitempty"`
	// Device is the path at which the volume's block device was last seen.
	Device string `json:"device,omitempty"`
	// DriveID identifies the drive that the volume was first found on. ParseDrive reads it.
	DriveID string  `json:"driveID,omitempty"`
	Content Content `json:"content,omitempty"`
	// Pool is the name of the pool that holds the volume, if one does.
	Pool string `json:"pool,omitempty"`
	// Mirror is the second path at which the volume is mounted, for a log collector.
	Mirror string `json:"mirror,omitempty"`
	// Home is the filesystem in which a local directory was first found.
	Home Home `json:"home,omitzero"`
	// SELinuxLabel is the label with which the whole volume is mounted.
	SELinuxLabel string `json:"context,omitempty"`
	// StagedReadOnly is set if the volume was attached read-only for its first use, and so is read-only for all uses.
	StagedReadOnly bool `json:"stagedReadOnly,omitempty"`
	// Alias is the name under which a driver that attaches knows an inline volume, if another volume has its real name.
	// The manager sets it.
	Alias string `json:"alias,omitempty"`
	// Protected is set while nothing may erase the volume. The manager sets it.
	Protected bool `json:"protected,omitempty"`
	// VolumeContext holds the options that the driver's provision returned, which every later call is given.
	VolumeContext map[string]string `json:"kept,omitempty"`
	// Convention is how a Flex driver was found to want its arguments.
	Convention Convention `json:"convention,omitempty"`
	// NothingAttached is set once a Flex driver's answer to attach has shown that it attaches nothing.
	NothingAttached bool `json:"nothingAttached,omitempty"`
	// GrowthSkipped is set if a Flex driver had no answer when it was last asked to grow.
	GrowthSkipped bool `json:"growthSkipped,omitempty"`
	// KeyChange is set while an encrypted volume may have both its old passphrase and its new one.
	KeyChange *KeyChange `json:"keyChange,omitempty"`
}

// A Home is the filesystem that holds a directory.
type Home struct {
	MountPoint string `json:"mountPoint"`
	// ID names the filesystem, or its drive, across reboots. It is empty if nothing does.
	ID string `json:"id,omitempty"`
}

// Is reports whether two homes are the same filesystem. Without both IDs, it goes by the mount points.
func (h Home) Is(other Home) bool {
	if h.ID != "" && other.ID != "" {
		return h.ID == other.ID
	}
	return h.MountPoint == other.MountPoint
}

// Covers reports whether the filesystem is mounted below the other's mount point, as a disk
// that has been mounted over one of the other's directories.
func (h Home) Covers(other Home) bool {
	return len(h.MountPoint) > len(other.MountPoint) && strings.HasPrefix(h.MountPoint, other.MountPoint)
}

// A Convention is one generation of the FlexVolume calls.
type Convention string

// The conventions.
const (
	Modern Convention = "modern"
	Legacy Convention = "legacy" // This is the convention of Kubernetes 1.5 and earlier.
)
