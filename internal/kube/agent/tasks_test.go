package agent

import (
	"os"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAProvisionIsDoneOnceAndAnswered(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		name := f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node1"))
		status := f.expect(name, berthv1.Done, "")
		kubetest.Equal(t, "the capacity", status.Capacity, volume.GiB)
		kubetest.Equal(t, "the driver's options", status.VolumeContext, map[string]string{"lun": "7"})
		kubetest.Equal(t, "touched", status.MayHaveSideEffects, true)
		f.stop()
		f.start()
		f.expectCall("provision", "disk 1073741824")
	})
}

func TestAnotherNodesTaskIsLeftAlone(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.expect(f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node2")), berthv1.Pending, "")
		kubetest.Equal(t, "the calls", len(f.calls("provision")), 0)
	})
}

func TestAFailedTaskIsTriedAgain(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.write("offline", "")
		name := f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node1"))
		kubetest.Equal(t, "touched", f.expect(name, berthv1.Failed, "the array is offline").MayHaveSideEffects, true)
		testenv.Must(t, os.Remove(f.path("offline")))
		f.Pass(time.Minute)
		f.expect(name, berthv1.Done, "")
	})
}

func TestARefusedProvisionTouchesNothing(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		v := arrayVolume()
		v.Wipe = "zero"
		name := f.assign(api.NewAssignment(berthv1.Provision, v, "node1"))
		status := f.expect(name, berthv1.Failed, "not on this machine")
		kubetest.Equal(t, "touched", status.MayHaveSideEffects, false)
		kubetest.Equal(t, "the calls", len(f.calls("provision")), 0)
	})
}

func TestAProvisionThatBecomesADeleteIsUndone(t *testing.T) {
	withAgent(t, func(_ *testing.T, f *fixture) {
		name := f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node1"))
		kept := f.expect(name, berthv1.Done, "").VolumeContext
		f.editSpec(name, func(s *berthv1.Spec) { s.Task, s.Volume.VolumeContext = berthv1.Delete, kept })
		f.expect(name, berthv1.Done, "")
		f.expectCall("delete", `"lun":"7"`)
	})
}

func TestAStaleCacheDoesNotRetryADeletionThatWasTakenBack(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.write("offline", "")
		name := f.assign(api.NewAssignment(berthv1.Delete, arrayVolume(), "node1"))
		f.expect(name, berthv1.Failed, "the array is offline")
		tries := f.calls("delete")
		f.HoldWatches("assignments")
		kubetest.Delete(f.Cluster, f.Assignments, name)
		f.Pass(5 * time.Minute)
		kubetest.Equal(t, "the calls", f.calls("delete"), tries)
	})
}

func TestAnUnusedNetworkVolumeGrowsItsFilesystemLater(t *testing.T) {
	withAgent(t, func(_ *testing.T, f *fixture) {
		v := arrayVolume()
		v.Dynamic, v.GrowTo = false, 2*volume.GiB
		f.expect(f.assign(api.NewAssignment(berthv1.Grow, v, "node1")), berthv1.Deferred, "at its next mount")
		f.expectCall("expandvolume", "2147483648 1073741824")
	})
}

func TestAFenceDetachesFromTheOtherNode(t *testing.T) {
	withAgent(t, func(_ *testing.T, f *fixture) {
		fence := api.NewAssignment(berthv1.Fence, attachedVolume(), "node1")
		fence.Spec.From = "node2"
		f.expect(f.assign(fence), berthv1.Done, "")
		f.expectCall("detach", "node2")
	})
}
