package api

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// This file converts between Berth's own types and those of berth.dev/v1. A result shares no memory with its
// argument, which may belong to a watch cache.

// SpecToV1 returns a volume's spec as an assignment stores it. A key file is for one machine, and is left out.
func SpecToV1(s volume.Spec) berthv1.VolumeSpec {
	return berthv1.VolumeSpec{
		ID:           s.ID,
		Name:         s.Name,
		Driver:       s.Driver,
		FSType:       s.FSType,
		Options:      maps.Clone(s.Options),
		MountOptions: slices.Clone(s.MountOptions),
		Block:        s.Block,
		ReadOnly:     s.ReadOnly,
		Size:         s.Size,
		Pod:          podToV1(s.Pod),
		Dynamic:      s.Dynamic,
		MustExist:    s.MustExist,
		Claim:        s.Claim,
		Class:        s.Class,
		AccessModes:  slices.Clone(s.AccessModes),
		Source:       sourceToV1(s.Source),
		KeySecret:    s.KeySecret,
	}
}

// SpecFromV1 is the inverse of [SpecToV1].
func SpecFromV1(s berthv1.VolumeSpec) volume.Spec {
	return volume.Spec{
		ID:           s.ID,
		Name:         s.Name,
		Driver:       s.Driver,
		FSType:       s.FSType,
		Options:      maps.Clone(s.Options),
		MountOptions: slices.Clone(s.MountOptions),
		Block:        s.Block,
		ReadOnly:     s.ReadOnly,
		Size:         s.Size,
		Pod:          podFromV1(s.Pod),
		Dynamic:      s.Dynamic,
		MustExist:    s.MustExist,
		Claim:        s.Claim,
		Class:        s.Class,
		AccessModes:  slices.Clone(s.AccessModes),
		Source:       volume.Source(ptr.Deref(s.Source, berthv1.Source{})),
		KeySecret:    s.KeySecret,
	}
}

func sourceToV1(s volume.Source) *berthv1.Source {
	if s.IsZero() {
		return nil
	}
	return new(berthv1.Source(s))
}

func podToV1(p *volume.Pod) *berthv1.Pod {
	if p == nil {
		return nil
	}
	return &berthv1.Pod{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ServiceAccount: p.ServiceAccount}
}

func podFromV1(p *berthv1.Pod) *volume.Pod {
	if p == nil {
		return nil
	}
	return &volume.Pod{Namespace: p.Namespace, Name: p.Name, UID: p.UID, ServiceAccount: p.ServiceAccount}
}

// DiskToV1 returns a discovered disk as a report stores it.
func DiskToV1(d disks.Disk) berthv1.Disk {
	return berthv1.Disk{
		Name:     d.Name,
		Path:     d.Path,
		Device:   d.Device,
		Capacity: d.Capacity,
		Drive:    d.Drive,
		Unfit:    d.Unfit,
		Used:     d.Used,
		From: berthv1.Discovery{
			Path:          d.From.Path,
			Class:         d.From.Class,
			Directories:   d.From.Directories,
			VolumeMode:    d.From.VolumeMode,
			FSType:        d.From.FSType,
			Wipe:          d.From.Wipe,
			ReclaimPolicy: d.From.ReclaimPolicy,
		},
	}
}

// DiskFromV1 is the inverse of [DiskToV1].
func DiskFromV1(d berthv1.Disk) disks.Disk {
	return disks.Disk{
		Name:     d.Name,
		Path:     d.Path,
		Device:   d.Device,
		Capacity: d.Capacity,
		Drive:    d.Drive,
		Unfit:    d.Unfit,
		Used:     d.Used,
		From: config.Discovery{
			Path:          d.From.Path,
			Class:         d.From.Class,
			Directories:   d.From.Directories,
			VolumeMode:    d.From.VolumeMode,
			FSType:        d.From.FSType,
			Wipe:          d.From.Wipe,
			ReclaimPolicy: d.From.ReclaimPolicy,
		},
	}
}

// FaultToV1 returns a volume's fault as a report stores it.
func FaultToV1(id volume.ID, f volume.Fault) berthv1.Fault {
	return berthv1.Fault{Volume: id, Reason: f.Reason, Message: f.Message}
}

// FaultFromV1 returns a reported fault without its volume.
func FaultFromV1(f berthv1.Fault) volume.Fault {
	return volume.Fault{Reason: f.Reason, Message: f.Message}
}

// HomeToV1 returns the filesystem or the drive of a PV as a report stores it.
func HomeToV1(h volume.Home) berthv1.Home { return berthv1.Home{MountPoint: h.MountPoint, ID: h.ID} }

// HomeFromV1 is the inverse of [HomeToV1].
func HomeFromV1(h berthv1.Home) volume.Home { return volume.Home{MountPoint: h.MountPoint, ID: h.ID} }

// ShortageToV1 returns a measurement of a volume as a report has it.
func ShortageToV1(id volume.ID, fill volume.Fill, sizes volume.GrowthRange) berthv1.Shortage {
	return berthv1.Shortage{
		Volume: id, Capacity: fill.Capacity, Bytes: berthv1.Supply(fill.Bytes), Inodes: berthv1.Supply(fill.Inodes),
		Least: sizes.Least, Most: sizes.Most,
	}
}

// ShortageFromV1 is the inverse of ShortageToV1.
func ShortageFromV1(s berthv1.Shortage) (volume.Fill, volume.GrowthRange) {
	fill := volume.Fill{Capacity: s.Capacity, Bytes: volume.Supply(s.Bytes), Inodes: volume.Supply(s.Inodes)}
	return fill, volume.GrowthRange{Least: s.Least, Most: s.Most}
}
