package controller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// addLocalPV adds a hand-written local PV on node1, at /mnt/NAME, whose policy is Delete.
func (f *fixture) addLocalPV(name, class string) {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity:                      objects.Storage(volume.GiB),
		StorageClassName:              class,
		NodeAffinity:                  api.OnlyOn("node1"),
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}}
	pv.Name, pv.Spec.Local = name, &corev1.LocalVolumeSource{Path: "/mnt/" + name}
	kubetest.Create(f.Cluster, f.pvs, pv)
	f.setPhase(name, corev1.VolumeAvailable)
}

func TestAReleasedPVStaysUntilItsVolumeIsDeleted(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.release(pv)
		f.ExpectTasks("Delete on node1")
		kubetest.Equal(t, "the PV to reclaim", f.Task("Delete on node1").Spec.Volume.PVUID, f.pv(pv).UID)

		f.answer("Delete on node1", berthv1.Failed, 0, "it is in use")
		f.ExpectEvent(pv, objects.ReasonFailedDelete, "it is in use")
		kubetest.Delete(f.Cluster, f.pvs, pv)
		kubetest.Equal(t, "the finalizers", f.pv(pv).Finalizers, []string{api.Finalizer})

		f.answer("Delete on node1", berthv1.Done, 0, "")
		f.expectNoPV(pv)
		f.ExpectTasks()
	})
}

func TestARetainedVolumeOutlivesItsPV(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.retain(pv)
		f.release(pv)
		f.ExpectTasks()
		kubetest.Delete(f.Cluster, f.pvs, pv)
		f.expectNoPV(pv)
		f.ExpectTasks()
	})
}

func TestRetainTakesBackAPendingDeletion(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.release(pv)
		f.ExpectTasks("Delete on node1")
		f.retain(pv)
		f.ExpectTasks()
		kubetest.Equal(t, "the phase", f.pv(pv).Status.Phase, corev1.VolumeReleased)
	})
}

func TestAStaleCacheDoesNotGetARetainedVolumeDeleted(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.release(pv)
		f.HoldWatches("persistentvolumes")
		f.retain(pv)
		// The cache still says Delete, so without its assignment the controller is about to make another.
		kubetest.Delete(f.Cluster, f.Assignments, f.Task("Delete on node1").Name)
		f.ExpectTasks()
	})
}

func TestAVolumeIsNotDeletedWhileItsClaimExists(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.setPhase(f.addBoundClaim("berth"), corev1.VolumeReleased)
		f.ExpectTasks()
	})
}

func TestAVolumeThatBerthDidNotMakeIsNotDeleted(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		name := f.addBoundClaim("berth")
		kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) {
			delete(pv.Annotations, objects.ProvisionedByKey)
		})
		f.release(name)
		f.ExpectTasks()
		f.ExpectEvent(name, objects.ReasonFailedDelete, "did not make this volume")
	})
}

func TestOnlyANetworkVolumeIsDeletedByAnotherNode(t *testing.T) {
	for driver, want := range map[string]string{networkDriver: "Delete on node2", volume.Bounded: "Delete on node1"} {
		t.Run(driver, func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) {
				f.addClass("class", storagev1.VolumeBindingImmediate, map[string]string{"driver": driver})
				f.release(f.addBoundClaim("class"))
				f.ExpectTasks("Delete on node1")
				f.failNode("node1")
				f.ExpectTasks(want)
			})
		})
	}
}

func TestAHandWrittenLocalPVIsWipedAndItsNeighboursSpared(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addLocalPV("a", "drives")
		f.addLocalPV("b", "drives")
		f.addClaim("drives", "")
		f.bind("a")
		wipeable := map[types.UID]string{f.pv("a").UID: "/mnt/a"}
		kubetest.Equal(t, "what node1 is told to watch", f.reportOf("node1").Spec.Wipeable, wipeable)
		kubetest.Equal(t, "what node2 is told to watch", f.reportOf("node2").Spec.Wipeable, nil)

		f.release("a")
		v := f.Task("Wipe on node1").Spec.Volume
		kubetest.Equal(t, "the path", v.Options["path"], "/mnt/a")
		kubetest.Equal(t, "the neighbours", v.Neighbours, map[string]string{"persistentvolume/b": "/mnt/b"})
		f.answer("Wipe on node1", berthv1.Done, 0, "")
		f.expectNoPV("a")
		f.ExpectTasks()
	})
}

func TestALocalPVOfAnotherClassIsNotWiped(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addLocalPV("a", "precious")
		f.addClaim("precious", "")
		f.bind("a")
		f.release("a")
		f.ExpectTasks()
		f.ExpectEvent("a", objects.ReasonFailedDelete, "--wipe-class")
	})
}

// requestDeletion does what `kubectl berth delete` does.
func (f *fixture) requestDeletion(name, node string) {
	v := &berthv1.Volume{VolumeSpec: berthv1.VolumeSpec{ID: volume.ID(name), Driver: volume.Bounded}, PV: name}
	a := api.NewAssignment(berthv1.Delete, v, node)
	a.Annotations = map[string]string{objects.RequestedByKey: "a test"}
	kubetest.Create(f.Cluster, f.Assignments, a)
}

func TestAUsersDeletionNeverErasesWhatMayBeAPVsOnlyData(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.requestDeletion(pv, "node1")
		f.requestDeletion(pv, "node2")
		f.ExpectTasks()

		f.report("node1", func(i *berthv1.Inventory) {
			i.Volumes = []berthv1.StoredVolume{{VolumeSpec: berthv1.VolumeSpec{ID: volume.ID(pv)}}}
		})
		f.requestDeletion(pv, "node2")
		f.ExpectTasks("Delete on node2")
	})
}

func TestAUsersDeletionThatIsNotUnderWayLapses(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.requestDeletion("slow", "node1")
		f.requestDeletion("unanswered", "node2")
		f.answer("Delete on node1", berthv1.Working, 0, "")
		f.Pass(time.Minute)
		f.ExpectTasks("Delete on node1")
		f.answer("Delete on node1", berthv1.Failed, 0, "the disk is broken")
		f.ExpectTasks()
	})
}
