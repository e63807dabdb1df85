//go:build e2e

package e2e_test

import (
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

// This file makes the objects of a cluster that has a control plane alone.

const (
	vendor = "disks.example.com"
	// bare are the controllers without which no pod can be created.
	bare  = "--controllers=serviceaccount-controller,root-ca-certificate-publisher-controller"
	stock = "--controllers=persistentvolume-attach-detach-controller --kube-api-qps=5000 --kube-api-burst=5000"
)

// A stage is a control plane on which a test plays kubelet and attacher.
type stage struct {
	*lab
	t testing.TB
}

func controlPlane(t testing.TB) *lab {
	l := up(t, 0, bare)
	l.sh(
		t,
		"kubectl apply -f $REPO/deploy/berth.yaml; kubectl wait --for=condition=Established crd/assignments.berth.dev",
	)
	return l
}

// start starts "stock" or "berth" as the attach/detach controller, and returns its
// program's name and a function that stops it.
func (l *lab) start(t testing.TB, which string) (program string, stop func()) {
	if which == "stock" {
		l.sh(t, "KCM_FLAGS='"+stock+"' lab restart-kcm")
		return "kube-controller-manager", func() { l.sh(t, "lab restart-kcm") }
	}
	l.sh(
		t,
		": >log/control-berth.log; lab daemon control berth controller --kubeconfig $LAB_DIR/pki/admin.conf --replace-attach-detach --leader-elect=false",
	)
	await(
		t,
		"berth to be ready",
		func() bool { _, err := l.try("grep -q msg=ready log/control-berth.log"); return err == nil },
	)
	return "berth", func() { l.sh(t, "lab end-daemon control berth") }
}

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		testenv.Must(t, err)
		return value
	}
}

func patch[T api.Object](s stage, client api.Patcher[T], name, text string, subresources ...string) {
	s.t.Helper()
	must[T](
		s.t,
	)(
		client.Patch(s.t.Context(), name, types.MergePatchType, []byte(text), metav1.PatchOptions{}, subresources...),
	)
}

func (s stage) node(name string, managed bool, attached ...corev1.AttachedVolume) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue},
		},
		VolumesAttached: attached,
	}}
	for _, v := range attached {
		node.Status.VolumesInUse = append(node.Status.VolumesInUse, v.Name)
	}
	if managed {
		node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	}
	must[*corev1.Node](s.t)(s.Core.Nodes().Create(s.t.Context(), node, metav1.CreateOptions{}))
}

func csiSource(driver, handle string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}
}

func uniqueName(handle string) string { return "kubernetes.io/csi/" + vendor + "^" + handle }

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

// volume makes a PV and a claim of one name, bound to each other.
func (s stage) volume(
	name string,
	source corev1.PersistentVolumeSource,
	mode corev1.PersistentVolumeAccessMode,
	owners ...metav1.OwnerReference,
) {
	claims, claim := s.Core.PersistentVolumeClaims("default"), newClaim(name, "", mode)
	claim.Spec.VolumeName, claim.OwnerReferences, claim.Annotations = name, owners, map[string]string{
		"pv.kubernetes.io/bind-completed": "yes",
	}
	claim = must[*corev1.PersistentVolumeClaim](s.t)(claims.Create(s.t.Context(), claim, metav1.CreateOptions{}))
	must[*corev1.PersistentVolume](s.t)(s.Core.PersistentVolumes().Create(s.t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               claim.Spec.Resources.Requests,
			AccessModes:            claim.Spec.AccessModes,
			PersistentVolumeSource: source,
			ClaimRef:               &corev1.ObjectReference{Namespace: "default", Name: name, UID: claim.UID},
		},
	}, metav1.CreateOptions{}))
	patch(s, claims, name, `{"status": {"phase": "Bound", "capacity": {"storage": "64Mi"}}}`, "status")
}

func ofClaim(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func newPod(name, node string, sources ...corev1.VolumeSource) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{
			{
				Name:    "main",
				Image:   "localhost/busybox:lab",
				Command: []string{"sh", "-c", "trap exit TERM; sleep 9999 & wait"},
			},
		}},
	}
	for i, source := range sources {
		name := fmt.Sprint("v", i)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		pod.Spec.Containers[0].VolumeMounts = append(
			pod.Spec.Containers[0].VolumeMounts,
			corev1.VolumeMount{Name: name, MountPath: "/" + name},
		)
	}
	return pod
}

func (s stage) create(pod *corev1.Pod) *corev1.Pod {
	return must[*corev1.Pod](s.t)(s.Core.Pods("default").Create(s.t.Context(), pod, metav1.CreateOptions{}))
}

func (s stage) pod(name, node string, sources ...corev1.VolumeSource) *corev1.Pod {
	return s.create(newPod(name, node, sources...))
}

func (s stage) remove(pod string, grace int64) {
	testenv.Must(
		s.t,
		s.Core.Pods("default").Delete(s.t.Context(), pod, metav1.DeleteOptions{GracePeriodSeconds: &grace}),
	)
}

func (s stage) use(node string, names ...string) {
	list, _ := json.Marshal(names)
	patch(s, s.Core.Nodes(), node, `{"status": {"volumesInUse": `+string(list)+`}}`, "status")
}

func lists(node *corev1.Node, name string) bool {
	return node != nil &&
		slices.ContainsFunc(
			node.Status.VolumesAttached,
			func(v corev1.AttachedVolume) bool { return string(v.Name) == name },
		)
}

func (s stage) listed(node, name string) bool {
	return lists(must[*corev1.Node](s.t)(api.Fetch(s.t.Context(), s.Core.Nodes(), node)), name)
}

func (s stage) attachment(name string) *storagev1.VolumeAttachment {
	return must[*storagev1.VolumeAttachment](s.t)(api.Fetch(s.t.Context(), s.Storage.VolumeAttachments(), name))
}
