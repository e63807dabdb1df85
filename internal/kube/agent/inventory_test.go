package agent

import (
	"slices"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/volume"
)

// localVolume returns a local PV's volume as the controller describes it for a wipe.
func localVolume(pv, path string) *berthv1.Volume {
	spec := volume.Spec{ID: volume.IDFor(pv), Name: pv, Driver: volume.Local, Options: map[string]string{"path": path}}
	return &berthv1.Volume{VolumeSpec: api.SpecToV1(spec), PV: pv}
}

func (f *fixture) setBound(names ...string) {
	f.editSpec(api.ReportName("node1"), func(s *berthv1.Spec) { s.Bound = names })
}

func TestTheReportListsPoolsDriversAndDisks(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		inventory := f.inventory()
		kubetest.Equal(t, "the pool", inventory.Pools[0].Name, config.DefaultPool)
		want := berthv1.Driver{Name: arrayDriver, Attaches: true, RemoteDetach: true}
		if !slices.Contains(inventory.Drivers, want) {
			t.Errorf("the drivers are %+v", inventory.Drivers)
		}
		kubetest.Equal(t, "the disk's path", inventory.Disks[0].Path, f.path("disks/a"))
		kubetest.Equal(t, "the disk's class", inventory.Disks[0].From.Class, "found")
		kubetest.Equal(t, "why the disk is unfit", inventory.Disks[0].Unfit, "")

		f.write("disks/a/data", "somebody's")
		f.Pass(reportInterval)
		if f.inventory().Disks[0].Unfit == "" {
			t.Error("a directory that holds a file is offered")
		}
	})
}

func TestADiscoveredDiskIsWipedOnlyOnceItIsNotBound(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		disk := f.inventory().Disks[0]
		f.setBound(disk.Name)
		f.write("disks/a/data", "a tenant's")
		v := localVolume(disk.Name, disk.Path)
		v.Discovered, v.Drive = true, disk.Drive
		wipe := f.assign(api.NewAssignment(berthv1.Wipe, v, "node1"))
		f.expect(wipe, berthv1.Failed, "still listed as bound")
		kubetest.Equal(t, "the data exists", f.exists("disks/a/data"), true)

		f.setBound()
		f.Pass(reportInterval)
		f.expect(wipe, berthv1.Done, "")
		kubetest.Equal(t, "the data exists", f.exists("disks/a/data"), false)
		kubetest.Equal(t, "why the disk is unfit", f.inventory().Disks[0].Unfit, "")
	})
}

func TestAWipeSparesWhatIsNotItsOwn(t *testing.T) {
	for refusal, change := range map[string]func(*fixture, *berthv1.Volume){
		"overlaps": func(f *fixture, v *berthv1.Volume) {
			v.Neighbours = map[string]string{"persistentvolume/inner": f.path("disks/a/inner")}
		},
		"nothing else is wiped in its place": func(_ *fixture, v *berthv1.Volume) {
			v.Discovered, v.Drive = true, "wwid:another"
		},
	} {
		t.Run(refusal, func(t *testing.T) {
			withAgent(t, func(t *testing.T, f *fixture) {
				disk := f.inventory().Disks[0]
				f.write("disks/a/inner/data", "a tenant's")
				v := localVolume(disk.Name, disk.Path)
				change(f, v)
				status := f.expect(f.assign(api.NewAssignment(berthv1.Wipe, v, "node1")), berthv1.Failed, refusal)
				kubetest.Equal(t, "touched", status.MayHaveSideEffects, false)
				kubetest.Equal(t, "the data exists", f.exists("disks/a/inner/data"), true)
			})
		})
	}
}
