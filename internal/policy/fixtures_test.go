package policy

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

type (
	claimEdit = func(*corev1.PersistentVolumeClaim)
	pvEdit    = func(*corev1.PersistentVolume)
)

func (s Site) String() string { return [...]string{"one machine", "a cluster", "the CSI service"}[s] }

// newClaim returns the pending claim app/data for 1 GiB, after the edits.
func newClaim(edits ...claimEdit) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "data", UID: "u1"}}
	claim.Spec.StorageClassName, claim.Spec.VolumeMode = new("fast"), new(corev1.PersistentVolumeFilesystem)
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = objects.Storage(volume.GiB)
	claim.Status.Phase = corev1.ClaimPending
	for _, edit := range edits {
		edit(claim)
	}
	return claim
}

func bound(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.VolumeName = "pv1"
	claim.Status.Phase, claim.Status.Capacity = corev1.ClaimBound, objects.Storage(volume.GiB)
}

func deleted(claim *corev1.PersistentVolumeClaim) { claim.DeletionTimestamp = &metav1.Time{} }

func asksFor(size int64) claimEdit {
	return func(c *corev1.PersistentVolumeClaim) { c.Spec.Resources.Requests = objects.Storage(size) }
}

func accessMode(mode corev1.PersistentVolumeAccessMode) claimEdit {
	return func(c *corev1.PersistentVolumeClaim) { c.Spec.AccessModes[0] = mode }
}

func rawDevice(c *corev1.PersistentVolumeClaim) {
	c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
}

func withSelector(c *corev1.PersistentVolumeClaim) {
	c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"disk": "ssd"}}
}

func condition(kind corev1.PersistentVolumeClaimConditionType, message string) claimEdit {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
			{Type: kind, Status: corev1.ConditionTrue, Message: message},
		}
	}
}

// newPV returns the available, hand-written local PV pv1, which fits newClaim, after the edits.
func newPV(edits ...pvEdit) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv1", Annotations: map[string]string{}}}
	pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/disks/a"}
	pv.Spec.StorageClassName, pv.Spec.VolumeMode = "fast", new(corev1.PersistentVolumeFilesystem)
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv.Spec.Capacity, pv.Spec.PersistentVolumeReclaimPolicy = objects.Storage(volume.GiB), "Delete"
	pv.Status.Phase = corev1.VolumeAvailable
	for _, edit := range edits {
		edit(pv)
	}
	return pv
}

// inPhase also gives the PV a reference to the claim app/data with a UID, which may be empty.
func inPhase(phase corev1.PersistentVolumePhase, uid types.UID) pvEdit {
	return func(pv *corev1.PersistentVolume) {
		pv.Status.Phase, pv.Spec.ClaimRef = phase, &corev1.ObjectReference{Namespace: "app", Name: "data", UID: uid}
	}
}

var released = inPhase(corev1.VolumeReleased, "u1")

func retained(pv *corev1.PersistentVolume) { pv.Spec.PersistentVolumeReclaimPolicy = "Retain" }

func annotated(key, value string) pvEdit {
	return func(pv *corev1.PersistentVolume) { pv.Annotations[key] = value }
}

func discovered(pv *corev1.PersistentVolume) {
	pv.Annotations[objects.DiscoveredInKey], pv.Annotations[objects.NodeKey] = "/mnt/disks", "node1"
}

func csi(handle string) pvEdit {
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.Local = nil
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: volume.CSIDriver, VolumeHandle: handle}
	}
}

var provisioned = annotated(objects.ProvisionedByKey, volume.CSIDriver)

// newClass returns Berth's class "fast" with parameters, which are given as keys and values in turn.
func newClass(parameters ...string) *Class {
	object := &storagev1.StorageClass{Provisioner: volume.CSIDriver, Parameters: map[string]string{}}
	object.Name = "fast"
	for pair := range slices.Chunk(parameters, 2) {
		object.Parameters[pair[0]] = pair[1]
	}
	return ParseClass(object)
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// expectText checks that a sentence contains part. If part is empty, there must be no sentence.
func expectText(t *testing.T, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) || part == "" && got != "" {
		t.Errorf("%s: got %q, want %q", what, got, part)
	}
}

// expectError checks that an error contains part. If part is empty, there must be no error.
func expectError(t *testing.T, what string, err error, part string) {
	t.Helper()
	got := ""
	if err != nil {
		got = err.Error()
	}
	expectText(t, what, got, part)
}
