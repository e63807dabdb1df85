package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func (f *fixture) addAttributesClass(name, key, value string) {
	kubetest.Create(f.Cluster, f.Storage.VolumeAttributesClasses(), &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, DriverName: volume.CSIDriver,
		Parameters: map[string]string{key: value},
	})
}

func (f *fixture) nameAttributesClass(name *string) {
	kubetest.Edit(f.Cluster, f.claims, "data", func(c *corev1.PersistentVolumeClaim) {
		c.Spec.VolumeAttributesClassName = name
	})
}

// answerLimits has node1 answer all the limits that its report asks for.
func (f *fixture) answerLimits(refusal string) {
	f.report("node1", func(inventory *berthv1.Inventory) {
		inventory.IOLimits = map[volume.ID]berthv1.LimitsAnswer{}
		for id, asked := range f.reportOf("node1").Spec.IOLimits {
			inventory.IOLimits[id] = berthv1.LimitsAnswer{Asked: asked, Refusal: refusal}
		}
	})
}

// expectModification checks the claim's current class, and the state of its change, which is "" if there is none.
func (f *fixture) expectModification(current string, state corev1.PersistentVolumeClaimModifyVolumeStatus) {
	f.T.Helper()
	s := f.claim().Status
	kubetest.Equal(f.T, "the current class", ptr.Deref(s.CurrentVolumeAttributesClassName, ""), current)
	kubetest.Equal(f.T, "the state", ptr.Deref(s.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).Status, state)
	kubetest.Equal(f.T, "having a condition", len(s.Conditions) > 0, state != "")
}

func (f *fixture) expectAskedLimits(pv string, want berthv1.IOLimits) {
	f.T.Helper()
	kubetest.Equal(f.T, "the limits", f.reportOf("node1").Spec.IOLimits[volume.ID(pv)], want)
}

func TestAClaimsClassIsCurrentOnlyOnceItsNodeHasAnswered(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addClass("limited", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"maxReadIops": "50"})
		pv := f.addBoundClaim("limited")
		f.nameAttributesClass(new("slow"))
		f.expectModification("", corev1.PersistentVolumeClaimModifyVolumePending)

		f.addAttributesClass("slow", "maxWriteIops", "100")
		f.Pass(retryClassAfter)
		f.expectModification("", corev1.PersistentVolumeClaimModifyVolumeInProgress)
		f.expectAskedLimits(pv, berthv1.IOLimits{ReadIOPS: 50, WriteIOPS: 100})
		f.answerLimits("")
		f.expectModification("slow", "")
		kubetest.Equal(t, "the PV's class", f.pv(pv).Spec.VolumeAttributesClassName, new("slow"))

		// The answer to the last class does not count, and nothing is left of that class.
		f.addAttributesClass("narrow", "maxWriteBps", "1Mi")
		f.nameAttributesClass(new("narrow"))
		f.expectModification("slow", corev1.PersistentVolumeClaimModifyVolumeInProgress)
		f.expectAskedLimits(pv, berthv1.IOLimits{ReadIOPS: 50, WriteBPS: volume.MiB})
		f.answerLimits("")
		f.expectModification("narrow", "")
	})
}

func TestAnInfeasibleClassSaysWhyAndCanBeTakenBack(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.addAttributesClass("misspelt", "maxWriteIOPS", "100")
		f.nameAttributesClass(new("misspelt"))
		f.expectModification("", corev1.PersistentVolumeClaimModifyVolumeInfeasible)
		f.ExpectEvent("data", objects.ReasonModifyFailed, `did you mean "maxWriteIops"`)

		f.addAttributesClass("slow", "maxWriteIops", "100")
		f.nameAttributesClass(new("slow"))
		f.answerLimits("it has cgroup v1")
		f.expectModification("", corev1.PersistentVolumeClaimModifyVolumeInfeasible)
		f.ExpectEvent("data", objects.ReasonModifyFailed, "on node node1, it has cgroup v1")

		f.nameAttributesClass(nil)
		f.expectModification("", "")
		f.expectAskedLimits(pv, berthv1.IOLimits{})
	})
}

func TestAnOlderAgentIsGivenNoSafeguardThatItWouldNotKeep(t *testing.T) {
	for feature, parameters := range map[berthv1.Feature]map[string]string{
		berthv1.FeatureEncryption: {"encrypted": "true", objects.ParamKeySecret: "key"},
		berthv1.FeatureIOLimits:   {"maxReadBps": "1Mi"},
	} {
		withController(t, func(_ *testing.T, f *fixture) {
			f.setFeatures(allFeaturesBut(feature))
			f.addClass("guarded", storagev1.VolumeBindingWaitForFirstConsumer, parameters)
			f.addClaim("guarded", "node1")
			f.ExpectTasks()
			f.ExpectEvent("data", objects.ReasonProvisioningFailed, "lacks a feature ("+string(feature)+")")
		})
	}
}
