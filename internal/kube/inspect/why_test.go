package inspect_test

import (
	"cmp"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/inspect"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// A scene is the pod app/db, whose claim "data" is bound to a volume on node1. A test changes it before it is stored.
type scene struct {
	pod    *corev1.Pod
	claim  *corev1.PersistentVolumeClaim
	pv     *corev1.PersistentVolume
	node   *corev1.Node
	events []corev1.Event
	// neighbour, if set, is another pod.
	neighbour *corev1.Pod
}

func newScene() *scene {
	s := &scene{pod: &corev1.Pod{}, claim: &corev1.PersistentVolumeClaim{}, node: &corev1.Node{}}
	s.node.Name = "node1"
	s.node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	s.pv = objects.NewPV(volume.Spec{ID: "vol", Name: "vol", Driver: volume.Bounded}, volume.DriverState{})
	s.pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "app", Name: "data", UID: "claim"}
	s.pv.Status.Phase = corev1.VolumeBound
	api.PlaceOn(s.pv, "node1")
	s.claim.Name, s.claim.Spec.VolumeName, s.claim.Status.Phase = "data", "vol", corev1.ClaimBound
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	s.pod.Name, s.pod.Spec.NodeName, s.pod.Spec.Volumes = "db", "node1", []corev1.Volume{{VolumeSource: source}}
	return s
}

func (s *scene) unschedulable(message string) {
	s.pod.Spec.NodeName = ""
	s.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: message}}
}

func (s *scene) containerWaits(reason, message string) {
	s.pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue},
	}
	state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: state}}
}

func (s *scene) event(reason, message string) {
	s.events = append(s.events, corev1.Event{Reason: reason, Message: message})
}

func (s *scene) store(c *kubetest.Cluster) {
	if s.node != nil {
		kubetest.Create(c, c.Core.Nodes(), s.node)
	}
	if s.claim != nil {
		kubetest.Create(c, c.Core.PersistentVolumeClaims("app"), s.claim)
	}
	if s.neighbour != nil {
		kubetest.Create(c, c.Core.Pods("other"), s.neighbour)
	}
	kubetest.Create(c, c.Core.PersistentVolumes(), s.pv)
	pod := kubetest.Create(c, c.Core.Pods("app"), s.pod)
	for _, e := range s.events {
		e.Name, e.InvolvedObject.UID, e.LastTimestamp = e.Reason, pod.UID, cmp.Or(e.LastTimestamp, metav1.Now())
		kubetest.Create(c, c.Core.Events("app"), &e)
	}
	if len(pod.Finalizers) > 0 {
		kubetest.Delete(c, c.Core.Pods("app"), pod.Name)
	}
}

func TestWhy(t *testing.T) {
	const notAVolume = "not a volume"
	for name, c := range map[string]struct {
		change            func(*scene)
		about, want, nope string
	}{
		"no evidence": {func(*scene) {}, "db", "no volume has failed so far", "attach"},
		"a sandbox fails after a mount did": {func(s *scene) {
			s.event("FailedMount", "old news")
			s.event("FailedCreatePodSandBox", "no IP addresses available")
		}, "db", notAVolume + ": no IP addresses available", "old news"},
		"a bad subPath": {func(s *scene) {
			s.containerWaits("CreateContainerConfigError", "failed to prepare subPath")
		}, "db", "container main cannot start: failed to prepare subPath", notAVolume},
		"no image": {func(s *scene) { s.containerWaits("ErrImagePull", "not found") }, "db", notAVolume, "kubectl"},
		"a crash may be the volume's fault": {
			func(s *scene) { s.containerWaits("CrashLoopBackOff", "") }, "db", "kubectl -n app logs db", notAVolume,
		},
		"a busy mount": {func(s *scene) {
			s.pod.Finalizers, s.pod.Status.Phase = []string{"test"}, corev1.PodFailed
			s.event(objects.ReasonUnmountFailed, "process 7 (less) is using it")
		}, "db", "to be unmounted on node node1: process 7 (less)", "it has ended"},
		"a dead node, as a tenant sees it": {func(s *scene) {
			s.containerWaits("", "")
			s.event("NodeNotReady", "Node is not ready")
			marked := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
			marked.LastTransitionTime, s.events[0].LastTimestamp = metav1.Now(), metav1.Now()
			s.pod.Status.Conditions = append(s.pod.Status.Conditions, marked)
		}, "db", "node1 has stopped being Ready", "are mounted"},
		"a cordoned node": {func(s *scene) {
			s.unschedulable("1 node(s) were unschedulable")
			s.node.Spec.Unschedulable = true
		}, "db", "`kubectl uncordon node1`", notAVolume},
		"a full node": {func(s *scene) {
			s.unschedulable("1 Insufficient cpu")
			s.node.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
			requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
			s.neighbour = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "neighbour"}}
			s.pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}
			s.neighbour.Spec = corev1.PodSpec{NodeName: "node1", Containers: s.pod.Spec.Containers}
		}, "pvc/data", "node node1, so the pod can run only there, but that node is full: it has 0 of cpu", notAVolume},
		"a network volume ties nothing": {func(s *scene) {
			s.unschedulable("1 Insufficient cpu. no new claims to deallocate")
			s.pv.Spec.NodeAffinity = nil
		}, "db", notAVolume, "only there"},
		"a deleted claim on a node that has gone": {func(s *scene) {
			s.claim, s.node, s.pv.Status.Phase = nil, nil, corev1.VolumeReleased
		}, "pvc/data", "`kubectl delete pv vol`", "waits for nothing"},
		"a retained PV": {func(s *scene) {
			s.claim, s.pv.Status.Phase = nil, corev1.VolumeReleased
			s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		}, "pv/vol", "keeps the data of the deleted claim app/data", "kubectl delete"},
		"a bound PV leads to its pods": {
			func(s *scene) { s.event("FailedMount", "it is broken") }, "pv/vol", "pod/db: it is broken", notAVolume,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster, s := kubetest.New(t), newScene()
				c.change(s)
				s.store(cluster)
				lines, err := inspect.Why(t.Context(), cluster.Client, "app", c.about)
				testenv.Must(t, err)
				if got := strings.Join(lines, "\n"); !strings.Contains(got, c.want) || strings.Contains(got, c.nope) {
					t.Errorf("want %q and not %q in:\n%s", c.want, c.nope, got)
				}
			})
		})
	}
}
