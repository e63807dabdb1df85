package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func (f *fixture) request(size int64) {
	kubetest.Edit(f.Cluster, f.claims, "data", func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests = objects.Storage(size)
	})
}

func (f *fixture) expectSizes(pv string, ofPV, ofClaim int64, state corev1.ClaimResourceStatus) {
	f.T.Helper()
	status := f.claim().Status
	kubetest.Equal(f.T, "the PV's capacity", f.pv(pv).Spec.Capacity.Storage().Value(), ofPV)
	kubetest.Equal(f.T, "the claim's capacity", status.Capacity.Storage().Value(), ofClaim)
	kubetest.Equal(f.T, "the state of the resize", status.AllocatedResourceStatuses[corev1.ResourceStorage], state)
}

func TestEachAnswerToAGrowShowsOnTheClaim(t *testing.T) {
	const (
		before, after = volume.GiB, 2 * volume.GiB
		inProgress    = corev1.PersistentVolumeClaimControllerResizeInProgress
	)
	stillAssigned := []string{"Grow on node1"}
	for result, want := range map[berthv1.Result]struct {
		pv, claim int64
		state     corev1.ClaimResourceStatus
		tasks     []string
	}{
		berthv1.Done:     {after, after, "", nil},
		berthv1.Deferred: {after, before, corev1.PersistentVolumeClaimNodeResizePending, nil},
		berthv1.Waiting:  {before, before, inProgress, stillAssigned},
		berthv1.Failed:   {before, before, inProgress, stillAssigned},
	} {
		t.Run(string(result), func(t *testing.T) {
			withController(t, func(t *testing.T, f *fixture) {
				pv := f.addBoundClaim("berth")
				f.request(after)
				kubetest.Equal(t, "the size asked for", f.Task("Grow on node1").Spec.Volume.GrowTo, after)
				f.expectSizes(pv, before, before, inProgress)

				f.answer("Grow on node1", result, after, "the agent's words")
				f.expectSizes(pv, want.pv, want.claim, want.state)
				f.ExpectTasks(want.tasks...)
			})
		})
	}
}

func TestARefusedGrowthCanBeLowered(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.request(100 * volume.GiB)
		f.Answer(
			f.Task("Grow on node1").Name,
			berthv1.Status{Result: berthv1.NoSpace, Message: "the pool is too small"},
		)
		f.expectSizes(pv, volume.GiB, volume.GiB, corev1.PersistentVolumeClaimControllerResizeInfeasible)
		f.ExpectEvent("data", objects.ReasonResizeFailed, "the pool is too small")

		f.request(2 * volume.GiB)
		kubetest.Equal(t, "the size asked for", f.Task("Grow on node1").Spec.Volume.GrowTo, 2*volume.GiB)
		f.answer("Grow on node1", berthv1.Done, 2*volume.GiB, "")
		f.expectSizes(pv, 2*volume.GiB, 2*volume.GiB, "")
	})
}
