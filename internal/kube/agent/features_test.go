package agent

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// patchSpec plays a newer controller, which stores fields that this build's types lack.
func (f *fixture) patchSpec(name, spec string) {
	patch := []byte(`{"spec": ` + spec + `}`)
	_, err := f.Assignments.Patch(f.T.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	testenv.Must(f.T, err)
	f.Settle()
}

func TestTheReportListsTheFeatures(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		status := f.expect(api.ReportName("node1"), berthv1.Done, "")
		kubetest.Equal(t, "the features", status.Features, berthv1.AllFeatures())
	})
}

func TestATaskThatIsNotFullyUnderstoodIsRefused(t *testing.T) {
	for unknown, patch := range map[string]string{
		"the task Teleport":  `{"task": "Teleport"}`,
		"spec.peer":          `{"peer": "node2"}`,
		"spec.volume.cipher": `{"volume": {"cipher": {"name": "aes"}}}`,
	} {
		t.Run(unknown, func(t *testing.T) {
			withAgent(t, func(t *testing.T, f *fixture) {
				f.stop()
				name := f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node1"))
				f.patchSpec(name, patch)
				f.start()
				status := f.expect(name, berthv1.Failed, "does not know "+unknown)
				kubetest.Equal(t, "may have side effects", status.MayHaveSideEffects, false)
				kubetest.Equal(t, "the calls", f.calls("provision"), nil)
			})
		})
	}
}

func TestAStaleCacheDoesNotHideAnUnknownField(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.write("offline", "")
		name := f.assign(api.NewAssignment(berthv1.Provision, arrayVolume(), "node1"))
		release := f.HoldWatches("assignments")
		f.patchSpec(name, `{"peer": "node2"}`)
		tries := f.calls("provision")
		f.Pass(5 * reportInterval)
		release()
		kubetest.Equal(t, "the calls", f.calls("provision"), tries)
		status := f.expect(name, berthv1.Failed, "does not know spec.peer")
		kubetest.Equal(t, "may have side effects", status.MayHaveSideEffects, true)
	})
}

func TestAnAttachmentWithAnUnknownFieldIsNotMounted(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		record := f.attach()
		f.patchSpec(record, `{"volume": {"encrypted": true}}`)
		f.expect(record, berthv1.Failed, "does not know spec.volume.encrypted")
		mount := func(volume.Spec) error { return errors.New("it was mounted") }
		if err := f.agent.WhileInUse(t.Context(), volume.Spec{ID: "disk"}, mount); !errors.Is(err, volume.ErrRefused) {
			t.Errorf("got %v", err)
		}
	})
}

func TestARefusedReportStillListsTheFeatures(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		name := api.ReportName("node1")
		f.stop()
		f.Answer(name, berthv1.Status{ReportStatus: berthv1.ReportStatus{Features: []berthv1.Feature{"Peers"}}})
		f.patchSpec(name, `{"peers": ["node2"]}`)
		f.start()
		status := f.expect(name, berthv1.Failed, "does not know spec.peers")
		kubetest.Equal(t, "the features", status.Features, berthv1.AllFeatures())

		f.patchSpec(name, `{"peers": null}`)
		f.expect(name, berthv1.Done, "")
	})
}
