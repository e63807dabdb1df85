package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func newDisk() disks.Disk {
	from := config.Discovery{Path: "/mnt/disks", Class: "fast", ReclaimPolicy: "Delete", Wipe: volume.WipeZero}
	return disks.Disk{Name: "local-1", Path: "/mnt/disks/a", Capacity: 100 * volume.GiB, Drive: "serial:1", From: from}
}

func TestOfferDisk(t *testing.T) {
	d := newDisk()
	d.From.VolumeMode, d.From.FSType = corev1.PersistentVolumeBlock, "xfs"
	directory := OfferDisk(d, nil)
	expect(t, "a directory's mode", *directory.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	expect(t, "a directory's source", *directory.Spec.Local, corev1.LocalVolumeSource{Path: d.Path})
	expect(t, "the annotations", directory.Annotations, map[string]string{
		objects.DiscoveredInKey: "/mnt/disks", objects.DriveKey: "serial:1", objects.WipeKey: "zero",
	})
	d.Device = true
	device := OfferDisk(d, nil)
	expect(t, "a device's mode", *device.Spec.VolumeMode, corev1.PersistentVolumeBlock)
	expect(t, "a device's source", *device.Spec.Local, corev1.LocalVolumeSource{Path: d.Path, FSType: new("xfs")})
}

func TestReviewDisk(t *testing.T) {
	free := func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeAvailable }
	taken := inPhase(corev1.VolumeBound, "u1")
	same := func(*disks.Disk) {}
	gone := func(d *disks.Disk) { d.Name = "local-2" }
	moved := func(d *disks.Disk) { d.Path = "/mnt/disks/b" }
	replaced := func(d *disks.Disk) { d.Drive = "serial:2" }
	resized := func(d *disks.Disk) { d.Capacity++ }
	for name, c := range map[string]struct {
		site    Site
		pv      pvEdit
		disk    func(*disks.Disk)
		action  DiskAction
		problem string
	}{
		"free":               {OneMachine, free, same, LeavePV, ""},
		"free and gone":      {OneMachine, free, gone, WithdrawPV, "no longer in /mnt/disks"},
		"free and resized":   {OneMachine, free, resized, WithdrawPV, "has changed"},
		"bound and gone":     {OneMachine, taken, gone, MarkHealth, "no longer in"},
		"bound and moved":    {OneMachine, taken, moved, MarkHealth, ""},
		"released and gone":  {OneMachine, released, gone, MarkHealth, "no longer in"},
		"free, in a cluster": {Cluster, free, same, MarkHealth, ""},
		"free and replaced":  {Cluster, free, replaced, WithdrawPV, "has changed"},
		"being bound":        {Cluster, inPhase(corev1.VolumeAvailable, "u1"), gone, MarkHealth, "no longer in"},
		"moved from kubelet": {Cluster, taken, moved, MarkHealth, "what kubelet mounts"},
		"bound and resized":  {Cluster, taken, resized, MarkHealth, ""},
		"left to the wipe":   {Cluster, released, gone, LeavePV, ""},
	} {
		d := newDisk()
		pv := OfferDisk(d, nil)
		c.pv(pv)
		c.disk(&d)
		action, problem := c.site.ReviewDisk(pv, DiskOf(pv, []disks.Disk{d}))
		expect(t, name, action, c.action)
		expectText(t, name, problem, c.problem)
	}
}

func TestTheSizeOfADirectoryWithoutADriveMayDrift(t *testing.T) {
	d := newDisk()
	d.Drive = ""
	pv := OfferDisk(d, nil)
	for gib, want := range map[int64]bool{101: true, 102: false, 98: false} {
		d.Capacity = gib * volume.GiB
		expect(t, volume.FormatSize(d.Capacity), describes(pv, d), want)
	}
}

func TestDisksToOffer(t *testing.T) {
	found := []disks.Disk{{Name: "taken"}, {Name: "unfit", Unfit: "it holds files"}, {Name: "free"}}
	offered := DisksToOffer(found, func(name string) bool { return name == "taken" })
	expect(t, "the disks to offer", offered, []disks.Disk{{Name: "free"}})
	expect(t, "the first disk of the scan", found[0].Name, "taken")
}
