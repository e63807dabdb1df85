package volume

import (
	"cmp"
	"strings"
)

// A Drive is the drive that a volume was first found on. It is the meaning of the text in DriverState.DriveID.
type Drive struct {
	Kind DriveKind
	// ID is what block.Identify returned. It is empty for a drive that has no stable id.
	ID string
}

// A DriveKind says how a volume's path leads to its drive.
type DriveKind int

// The kinds of drive.
const (
	// NoDrive is for a plain directory, and for a volume whose path has not been looked at yet.
	NoDrive DriveKind = iota
	// DeviceDrive is for a path that is a block device.
	DeviceDrive
	// MountedDrive is for a directory at which the drive is mounted.
	MountedDrive
)

// These are in users' databases, so they must not change. An ID has no space, so it is never mistaken for them.
const (
	mountedPrefix = "mounted "
	unnamedDrive  = "a drive without an id"
)

// ParseDrive reads the text that Stored returns.
func ParseDrive(stored string) Drive {
	if stored == "" {
		return Drive{}
	}
	drive := Drive{Kind: DeviceDrive}
	id, mounted := strings.CutPrefix(stored, mountedPrefix)
	if mounted {
		drive.Kind = MountedDrive
	}
	if id != unnamedDrive {
		drive.ID = id
	}
	return drive
}

// Stored returns the text for DriverState.DriveID.
func (d Drive) Stored() string {
	if d.Kind == MountedDrive {
		return mountedPrefix + d.Name()
	}
	return d.Name()
}

// Name returns what messages call the drive. It is empty for NoDrive.
func (d Drive) Name() string {
	if d.Kind == NoDrive {
		return ""
	}
	return cmp.Or(d.ID, unnamedDrive)
}

// Locatable reports whether the volume is a block device that block.Locate can find by its ID, whatever its path
// leads to by now.
func (d Drive) Locatable() bool { return d.Kind == DeviceDrive && d.ID != "" }
