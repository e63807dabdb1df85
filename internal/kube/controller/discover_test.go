package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const diskName = "local-0123456789ab"

// reportDisk has node1 report one disk. Unfit says why it is not to be offered, or is empty.
func (f *fixture) reportDisk(unfit string) {
	d := berthv1.Disk{Name: diskName, Path: "/mnt/disks/a", Capacity: volume.GiB, Drive: "wwid:1", Unfit: unfit}
	d.From.Path, d.From.Class, d.From.ReclaimPolicy = "/mnt/disks", "found", corev1.PersistentVolumeReclaimDelete
	f.report("node1", func(i *berthv1.Inventory) { i.Disks = []berthv1.Disk{d} })
}

func (f *fixture) bindDisk() {
	f.reportDisk("")
	f.addClaim("found", "")
	f.bind(diskName)
}

func TestAFreeDiskIsOfferedOnlyWhileItIsFit(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.reportDisk("")
		pv := f.pv(diskName)
		kubetest.Equal(t, "the path", pv.Spec.Local.Path, "/mnt/disks/a")
		kubetest.Equal(t, "the class", pv.Spec.StorageClassName, "found")
		kubetest.Equal(t, "the affinity", pv.Spec.NodeAffinity, api.OnlyOn("node1"))

		f.reportDisk("it is not empty")
		f.expectNoPV(diskName)
	})
}

func TestADiskIsOfferedAgainOnlyAfterItsWipe(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.bindDisk()
		used := f.pv(diskName).UID
		kubetest.Equal(t, "the bound disks", f.reportOf("node1").Spec.Bound, []string{diskName})

		f.release(diskName)
		f.ExpectTasks() // The agent has not yet seen that the disk was used.
		f.reportUnchanged("node1")
		kubetest.Equal(t, "the bound disks", f.reportOf("node1").Spec.Bound, nil)
		kubetest.Equal(t, "the drive to wipe", f.Task("Wipe on node1").Spec.Volume.Drive, "wwid:1")
		f.reportDisk("its wipe has not ended")
		kubetest.Equal(t, "the PV during the wipe", f.pv(diskName).UID, used)

		f.answer("Wipe on node1", berthv1.Done, 0, "")
		f.expectNoPV(diskName)
		f.reportDisk("")
		kubetest.Equal(t, "the new PV's claim", f.pv(diskName).Spec.ClaimRef, nil)
	})
}

func TestABoundDiskThatGoesMissingKeepsItsPV(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.bindDisk()
		f.report("node1", func(i *berthv1.Inventory) { i.Disks = nil })
		const problem = "it is no longer in /mnt/disks"
		kubetest.Equal(t, "the PV's health", f.pv(diskName).Annotations[objects.UnhealthyKey], problem)
		f.ExpectEvent("data", "Unhealthy", problem)

		f.reportDisk("")
		kubetest.Equal(t, "the PV's health", f.pv(diskName).Annotations[objects.UnhealthyKey], "")
	})
}
