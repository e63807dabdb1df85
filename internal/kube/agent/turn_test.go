package agent

import (
	"testing"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/operation"
)

// assignWipeBehindOthers takes all turns, and then assigns the wipe of a disk that has the file disks/a/inner/data.
func (f *fixture) assignWipeBehindOthers() string {
	disk := f.inventory().Disks[0]
	f.write("disks/a/inner/data", "a tenant's")
	for range operation.Wipe.Limit {
		f.agent.runningWipes <- struct{}{}
	}
	wipe := f.assign(api.NewAssignment(berthv1.Wipe, localVolume(disk.Name, disk.Path), "node1"))
	f.Pass(10 * turnInterval)
	status := f.expect(wipe, berthv1.Waiting, "waits for its turn")
	kubetest.Equal(f.T, "touched", status.MayHaveSideEffects, false)
	return wipe
}

func (f *fixture) endOneWipe() {
	<-f.agent.runningWipes
	f.Pass(2 * turnInterval)
}

func TestAWipeWaitsForItsTurn(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		wipe := f.assignWipeBehindOthers()
		kubetest.Equal(t, "the data exists", f.exists("disks/a/inner/data"), true)
		f.endOneWipe()
		f.expect(wipe, berthv1.Done, "")
		kubetest.Equal(t, "the data exists", f.exists("disks/a/inner/data"), false)
	})
}

func TestAWipeSparesANeighbourThatCameWhileItWaited(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		wipe := f.assignWipeBehindOthers()
		f.editSpec(wipe, func(s *berthv1.Spec) {
			s.Volume.Neighbours = map[string]string{"persistentvolume/inner": f.path("disks/a/inner")}
		})
		f.expect(wipe, berthv1.Waiting, "waits for its turn")
		f.endOneWipe()
		f.expect(wipe, berthv1.Failed, "overlaps")
		kubetest.Equal(t, "the data exists", f.exists("disks/a/inner/data"), true)
	})
}
