//go:build e2e

package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// This file creates and changes Kubernetes objects for the tests that do not run scripts.

const (
	// vendor is the name of another vendor's CSI driver.
	vendor = "disks.example.com"
	// minimalFlags run only the controllers without which no pod can be created.
	minimalFlags = "--controllers=serviceaccount-controller,root-ca-certificate-publisher-controller"
	// stockFlags run Kubernetes' own attach/detach controller, with a rate limit that does not hold it back.
	stockFlags = "--controllers=persistentvolume-attach-detach-controller --kube-api-qps=5000 --kube-api-burst=5000"
)

// A fixture lets one test create objects in a lab. On a control plane alone, the test plays kubelet and the attacher.
type fixture struct {
	*lab
	t testing.TB
}

// startControlPlane starts a lab without nodes, in which Berth's manifests are applied and none of its pods run.
func startControlPlane(t testing.TB) *lab {
	l := startLab(t, 0, minimalFlags)
	l.sh(t, "kubectl apply -f $REPO/deploy/berth.yaml")
	l.sh(t, "kubectl wait --for=condition=Established crd/assignments.berth.dev")
	return l
}

// startController starts "stock" or "berth" as the attach/detach controller. It returns the name of its program, and a
// function that stops it.
func (l *lab) startController(t testing.TB, which string) (program string, stop func()) {
	if which == "stock" {
		l.sh(t, "KCM_FLAGS='"+stockFlags+"' lab restart-kcm")
		return "kube-controller-manager", func() { l.sh(t, "lab restart-kcm") }
	}
	const flags = "--kubeconfig $LAB_DIR/pki/admin.conf --replace-attach-detach --leader-elect=false"
	l.sh(t, ": >log/control-berth.log; lab daemon control berth controller "+flags)
	await(t, "berth to be ready", func() bool {
		_, err := l.try("grep -q msg=ready log/control-berth.log")
		return err == nil
	})
	return "berth", func() { l.sh(t, "lab end-daemon control berth") }
}

// create creates an object, and returns it as stored.
func create[T any](f fixture, client creator[T], object T) T {
	f.t.Helper()
	created, err := client.Create(f.t.Context(), object, metav1.CreateOptions{})
	testenv.Must(f.t, err)
	return created
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// patch applies a JSON merge patch to an object, or to one of its subresources.
func patch[T api.Object](f fixture, client api.Patcher[T], name, text string, subresources ...string) {
	f.t.Helper()
	ctx := f.t.Context()
	_, err := client.Patch(ctx, name, types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresources...)
	testenv.Must(f.t, err)
}

// createNode creates a Ready node that uses the attached volumes. A managed one leaves attaching to the controller.
func (f fixture) createNode(name string, managed bool, attached ...corev1.AttachedVolume) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		VolumesAttached: attached,
	}}
	for _, v := range attached {
		node.Status.VolumesInUse = append(node.Status.VolumesInUse, v.Name)
	}
	if managed {
		node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	}
	create(f, f.Core.Nodes(), node)
}

func csiSource(driver, handle string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}
}

// uniqueName returns the name that a volume of the vendor's driver has in a Node's status.
func uniqueName(handle string) string { return "kubernetes.io/csi/" + vendor + "^" + handle }

// attachmentName returns the name that Kubernetes gives a VolumeAttachment.
func attachmentName(handle, driver, node string) string {
	return "csi-" + volume.Digest(64, handle+driver+node)
}

func newClaim(name, class string, mode corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{mode},
			StorageClassName: &class,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: volume.Quantity(64 * volume.MiB)},
			},
		},
	}
}

// createBoundVolume creates a PV and a claim of one name, bound to each other. The owners are the claim's.
func (f fixture) createBoundVolume(
	name string,
	source corev1.PersistentVolumeSource,
	mode corev1.PersistentVolumeAccessMode,
	owners ...metav1.OwnerReference,
) {
	claims, claim := f.Core.PersistentVolumeClaims("default"), newClaim(name, "", mode)
	claim.Spec.VolumeName, claim.OwnerReferences = name, owners
	claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	claim = create(f, claims, claim)
	create(f, f.Core.PersistentVolumes(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               claim.Spec.Resources.Requests,
			AccessModes:            claim.Spec.AccessModes,
			PersistentVolumeSource: source,
			ClaimRef:               &corev1.ObjectReference{Namespace: "default", Name: name, UID: claim.UID},
		},
	})
	patch(f, claims, name, `{"status": {"phase": "Bound", "capacity": {"storage": "64Mi"}}}`, "status")
}

func claimSource(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func newPod(name, node string, sources ...corev1.VolumeSource) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: node}}
	container := corev1.Container{
		Name:    "main",
		Image:   "localhost/busybox:lab",
		Command: []string{"sh", "-c", "trap exit TERM; sleep 9999 & wait"},
	}
	for i, source := range sources {
		name := fmt.Sprint("v", i)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

func (f fixture) createPod(name, node string, sources ...corev1.VolumeSource) *corev1.Pod {
	return create(f, f.Core.Pods("default"), newPod(name, node, sources...))
}

func (f fixture) deletePod(name string, graceSeconds int64) {
	options := metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds}
	testenv.Must(f.t, f.Core.Pods("default").Delete(f.t.Context(), name, options))
}

// reportInUse plays kubelet, and replaces the list of volumes that a node has in use.
func (f fixture) reportInUse(node string, names ...string) {
	list, _ := json.Marshal(names)
	patch(f, f.Core.Nodes(), node, `{"status": {"volumesInUse": `+string(list)+`}}`, "status")
}

// listsAttached reports whether a node's status lists a volume as attached. The node may be nil.
func listsAttached(node *corev1.Node, name string) bool {
	hasName := func(v corev1.AttachedVolume) bool { return string(v.Name) == name }
	return node != nil && slices.ContainsFunc(node.Status.VolumesAttached, hasName)
}

func (f fixture) getNode(name string) *corev1.Node {
	node, err := api.Fetch(f.t.Context(), f.Core.Nodes(), name)
	testenv.Must(f.t, err)
	return node
}

func (f fixture) listed(node, name string) bool { return listsAttached(f.getNode(node), name) }

// attachment returns a VolumeAttachment, or nil if there is none of that name.
func (f fixture) attachment(name string) *storagev1.VolumeAttachment {
	attachment, err := api.Fetch(f.t.Context(), f.Storage.VolumeAttachments(), name)
	testenv.Must(f.t, err)
	return attachment
}
