package controller

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// addAutoGrowingClaim binds a claim of 1 GiB on node1, whose class lets it grow by itself to 2 GiB.
func (f *fixture) addAutoGrowingClaim() (pv string) {
	f.addClass("auto", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"autoGrowTo": "2Gi"})
	f.allowGrowth(true)
	return f.addBoundClaim("auto")
}

func (f *fixture) allowGrowth(allowed bool) {
	kubetest.Edit(f.Cluster, f.Storage.StorageClasses(), "auto", func(class *storagev1.StorageClass) {
		class.AllowVolumeExpansion = &allowed
	})
}

// reportFull has a node report that a volume of a capacity has no byte free.
func (f *fixture) reportFull(node, pv string, capacity int64) {
	f.report(node, func(inventory *berthv1.Inventory) {
		inventory.Shortages = []berthv1.Shortage{
			{Volume: volume.ID(pv), Capacity: capacity, Bytes: berthv1.Supply{Total: capacity}, Most: 10 * volume.GiB},
		}
	})
}

func (f *fixture) expectRequest(size int64) {
	f.T.Helper()
	kubetest.Equal(f.T, "the request", objects.Request(f.claim()), size)
}

func TestAShortVolumeGrowsStepByStepToItsLimit(t *testing.T) {
	const step, limit = 1536 * volume.MiB, 2 * volume.GiB
	withController(t, func(t *testing.T, f *fixture) {
		pv := f.addAutoGrowingClaim()
		kubetest.Equal(t, "the watched volumes", fmt.Sprint(f.reportOf("node1").Spec.AutoGrow), "["+pv+"]")
		f.reportFull("node1", pv, volume.GiB)
		f.expectRequest(step)
		f.ExpectEvent("data", objects.ReasonAutoGrow, "from 1Gi to 1.5Gi")

		// The old measurement is acted on neither during the growth nor after it.
		f.reportUnchanged("node1")
		f.answer("Grow on node1", berthv1.Done, step, "")
		f.expectRequest(step)
		f.ExpectTasks()

		f.reportFull("node1", pv, step)
		f.answer("Grow on node1", berthv1.Done, limit, "")
		f.reportFull("node1", pv, limit)
		f.expectRequest(limit)
		f.ExpectEvent("data", objects.ReasonAutoGrowBlocked, "has reached its autoGrowTo of 2Gi")

		kubetest.Edit(f.Cluster, f.pvs, pv, func(pv *corev1.PersistentVolume) {
			pv.Annotations[objects.AutoGrowToKey] = "2100Mi"
		})
		f.expectRequest(2100 * volume.MiB)
		kubetest.Equal(t, "what blocks it", f.pv(pv).Annotations[objects.AutoGrowBlockedKey], "")

		kubetest.Edit(f.Cluster, f.pvs, pv, func(pv *corev1.PersistentVolume) { objects.SetAutoGrowLimit(pv, 0) })
		kubetest.Equal(t, "the watched volumes", len(f.reportOf("node1").Spec.AutoGrow), 0)
	})
}

func TestOnlyAVolumesOwnNodeCanHaveItGrown(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.reportFull("node2", f.addAutoGrowingClaim(), volume.GiB)
		f.reportUnchanged("node1")
		f.expectRequest(volume.GiB)
	})
}

func TestAShortVolumeGrowsOnceItsClassAllowsIt(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addAutoGrowingClaim()
		f.allowGrowth(false)
		f.reportFull("node1", pv, volume.GiB)
		f.expectRequest(volume.GiB)
		f.ExpectEvent("data", objects.ReasonAutoGrowBlocked, "does not allow growth")
		f.allowGrowth(true)
		f.expectRequest(1536 * volume.MiB)
	})
}

func TestAnOldAgentIsNotAskedToMeasure(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		status := f.reportOf("node1").Status
		status.Features = nil
		f.Answer(api.ReportName("node1"), status)
		f.addAutoGrowingClaim()
		kubetest.Equal(t, "the watched volumes", len(f.reportOf("node1").Spec.AutoGrow), 0)
		f.ExpectEvent("data", objects.ReasonAutoGrowBlocked, "lacks a feature (AutoGrow)")
	})
}

func TestAClassWithABadLimitMakesNoVolume(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addClass("bad", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"autoGrowTo": "lots"})
		f.addClaim("bad", "node1")
		f.ExpectTasks()
		f.ExpectEvent("data", objects.ReasonProvisioningFailed, `autoGrowTo: "lots" is not a size`)
	})
}
