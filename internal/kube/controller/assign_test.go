package controller

import (
	"slices"
	"testing"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// setFeatures has node1 answer its report with these features.
func (f *fixture) setFeatures(features []berthv1.Feature) {
	status := f.reportOf("node1").Status
	status.Features = features
	f.Answer(api.ReportName("node1"), status)
}

func allFeaturesBut(missing berthv1.Feature) []berthv1.Feature {
	return slices.DeleteFunc(berthv1.AllFeatures(), func(f berthv1.Feature) bool { return f == missing })
}

func TestWorkWaitsForAnAgentThatHasItsFeature(t *testing.T) {
	// Each case asks for the task, and returns the name of the object that waits for it.
	for task, c := range map[berthv1.Task]struct {
		reason string
		ask    func(*fixture) string
	}{
		berthv1.Provision: {objects.ReasonProvisioningFailed, func(f *fixture) string {
			f.addClaim("berth", "node1")
			return "data"
		}},
		berthv1.Grow: {objects.ReasonResizeFailed, func(f *fixture) string {
			f.addBoundClaim("berth")
			f.request(2 * volume.GiB)
			return "data"
		}},
		berthv1.Delete: {objects.ReasonFailedDelete, func(f *fixture) string {
			pv := f.addBoundClaim("berth")
			f.release(pv)
			return pv
		}},
	} {
		t.Run(string(task), func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) {
				f.setFeatures(allFeaturesBut(berthv1.Feature(task)))
				waiting := c.ask(f)
				f.ExpectTasks()
				f.ExpectEvent(waiting, c.reason, "agent on node node1, which lacks a feature ("+string(task)+")")

				f.setFeatures(berthv1.AllFeatures())
				f.Pass(patience)
				f.ExpectTasks(string(task) + " on node1")
			})
		})
	}
}

// The features are also absent while the CustomResourceDefinition is that of the release.
func TestAnAgentWithoutFeaturesIsAskedOnlyForWhatTheReleaseDid(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.setFeatures(nil)
		id := volume.IDFor(f.addBoundClaim("berth"))
		f.report("node1", func(i *berthv1.Inventory) {
			i.Unconfirmed = []berthv1.UnconfirmedVolume{{ID: id, Claim: "app/data"}}
		})
		kubetest.Equal(t, "the confirmed volumes", f.reportOf("node1").Spec.Confirmed, nil)

		f.setFeatures(berthv1.AllFeatures())
		kubetest.Equal(t, "the confirmed volumes", f.reportOf("node1").Spec.Confirmed, []volume.ID{id})
	})
}

func TestAReportKeepsItsWipeablePVsWhenTheFeaturesAreMissing(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addLocalPV("a", "drives")
		f.addClaim("drives", "")
		f.bind("a")
		f.setFeatures(nil)
		kubetest.Equal(t, "the path of the wipeable PV", f.reportOf("node1").Spec.Wipeable[f.pv("a").UID], "/mnt/a")
	})
}
