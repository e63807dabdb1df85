package agent

import (
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestTheReportsLimitsAreAppliedOrRefused(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.write("cgroup/cgroup.controllers", "io memory")
		f.write("cgroup/cgroup.subtree_control", "")
		m := f.agent.m
		m.Config.CgroupDir = f.path("cgroup")
		for id, driver := range map[volume.ID]string{"image": volume.Bounded, "directory": volume.Quota} {
			record := &store.Volume{Spec: volume.Spec{ID: id}, Plan: volume.Plan{Driver: driver}}
			testenv.Must(t, m.Store.PutVolume(record))
		}
		f.Start(f.agent.watchHealth)
		limits := berthv1.IOLimits{WriteIOPS: 100}
		f.editSpec(api.ReportName("node1"), func(s *berthv1.Spec) {
			s.IOLimits = map[volume.ID]berthv1.IOLimits{"image": limits, "directory": limits, "unknown": limits}
		})

		answers := f.inventory().IOLimits
		kubetest.Equal(t, "the number of answers", len(answers), 2)
		kubetest.Equal(t, "the image's answer", answers["image"], berthv1.LimitsAnswer{Asked: limits})
		if refusal := answers["directory"].Refusal; !strings.Contains(refusal, "no quota directory") {
			t.Errorf("the directory's refusal is %q", refusal)
		}
		image, err := m.Store.Volume("image")
		testenv.Must(t, err)
		kubetest.Equal(t, "the image's limits", image.Limits(), volume.IOLimits(limits))
	})
}
