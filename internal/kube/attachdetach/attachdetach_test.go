package attachdetach

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	arrayDriver = "example/array"
	maxWait     = 6 * time.Minute
)

// A fixture is a running controller with two nodes, and a claim app/data that is bound to the PV "disk". The test
// plays the agents, the kubelets and other drivers' attachers.
type fixture struct {
	*kubetest.Cluster
	opts Options
	stop func()
}

// A setup says how the PV is attached.
type setup struct {
	csiDriver string
	driver    berthv1.Driver // as the agents report it
	replace   bool
}

var (
	ownVolume      = setup{csiDriver: volume.CSIDriver, driver: berthv1.Driver{Attaches: true}}
	fenceableOwn   = setup{csiDriver: volume.CSIDriver, driver: berthv1.Driver{Attaches: true, RemoteDetach: true}}
	unattachedOwn  = setup{csiDriver: volume.CSIDriver}
	foreignVolume  = setup{csiDriver: "other.example", replace: true}
	leftToUpstream = setup{csiDriver: "other.example"}
)

func withController(t *testing.T, s setup, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: kubetest.New(t), opts: Options{Replace: s.replace, MaxWait: maxWait}}
		s.driver.Name = arrayDriver
		f.addNode("node1", s.driver)
		f.addNode("node2", s.driver)
		f.addBoundClaim(s.csiDriver)
		f.start()
		test(t, f)
	})
}

func (f *fixture) start() {
	f.stop = f.Start(func(ctx context.Context) {
		assignments := watchcache.Watch[*berthv1.Assignment](f.Assignments, "")
		s := Sources{
			Assignments: watchcache.Pick(assignments, watchcache.Whole, nil),
			Nodes:       watchcache.Watch[*corev1.Node](f.Core.Nodes(), ""),
			PVs:         watchcache.Watch[*corev1.PersistentVolume](f.Core.PersistentVolumes(), ""),
			Claims:      watchcache.Watch[*corev1.PersistentVolumeClaim](f.Core.PersistentVolumeClaims(""), ""),
		}
		c := New(f.Client, f.Recorder(ctx, "berth-controller", ""), f.opts, prometheus.NewRegistry(), s)
		err := watchcache.Await(ctx, assignments.Start(ctx), s.Nodes.Start(ctx), s.PVs.Start(ctx), s.Claims.Start(ctx))
		if err == nil {
			c.Run(ctx, func() {})
		}
	})
}

func (f *fixture) addNode(name string, driver berthv1.Driver) {
	f.AddNode(name)
	kubetest.Edit(f.Cluster, f.Core.Nodes(), name, func(n *corev1.Node) {
		n.Annotations = map[string]string{managedKey: "true"}
	})
	report := &berthv1.Assignment{Spec: berthv1.Spec{Node: name, Task: berthv1.Report}}
	report.Name, report.Status.Inventory = api.ReportName(name), &berthv1.Inventory{Drivers: []berthv1.Driver{driver}}
	kubetest.Create(f.Cluster, f.Assignments, report)
}

func (f *fixture) addBoundClaim(csiDriver string) {
	claim := &corev1.PersistentVolumeClaim{}
	claim.Name, claim.Spec.VolumeName, claim.Status.Phase = "data", "disk", corev1.ClaimBound
	claim = kubetest.Create(f.Cluster, f.Core.PersistentVolumeClaims("app"), claim)
	pv := &corev1.PersistentVolume{}
	pv.Name, pv.Annotations = "disk", map[string]string{objects.ContentKey: "new"}
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "app", Name: "data", UID: claim.UID}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver: csiDriver, VolumeHandle: "disk", VolumeAttributes: map[string]string{"driver": arrayDriver},
	}
	kubetest.Create(f.Cluster, f.Core.PersistentVolumes(), pv)
}

// addPod adds a pod that uses the claim. It is named after its node.
func (f *fixture) addPod(node string) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "data"}}}}
	pod.Name = "pod-" + node
	pod.Spec.Volumes[0].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
	kubetest.Create(f.Cluster, f.Core.Pods("app"), pod)
}

func (f *fixture) deletePod(node string) { kubetest.Delete(f.Cluster, f.Core.Pods("app"), "pod-"+node) }

// done has an agent finish a task on a volume that a pod has used.
func (f *fixture) done(task string, inUse bool) {
	f.T.Helper()
	status := berthv1.Status{Result: berthv1.Done}
	status.InUse, status.Used = inUse, true
	f.Answer(f.Task(task).Name, status)
}

// loseNodeInUse has node1 die with the volume mounted, and its pod be replaced on node2.
func (f *fixture) loseNodeInUse() {
	f.addPod("node1")
	f.done("Attach on node1", true)
	kubetest.Edit(f.Cluster, f.Core.Nodes(), "node1", func(n *corev1.Node) { n.Status.Conditions = nil }, "status")
	f.deletePod("node1")
	f.addPod("node2")
}

func (f *fixture) volumeAttachments() []storagev1.VolumeAttachment {
	list, err := f.Storage.VolumeAttachments().List(f.T.Context(), metav1.ListOptions{})
	testenv.Must(f.T, err)
	return list.Items
}

func TestAVolumeMovesOnlyAfterItIsUnmountedAndDetached(t *testing.T) {
	withController(t, ownVolume, func(t *testing.T, f *fixture) {
		f.addPod("node1")
		kubetest.Equal(t, "the content at first", f.Task("Attach on node1").Spec.Volume.Content, "new")
		f.done("Attach on node1", true)
		f.ExpectEvent("pod-node1", "SuccessfulAttachVolume", "")

		f.addPod("node2")
		f.ExpectTasks("Attach on node1")
		f.ExpectEvent("pod-node2", "FailedAttachVolume", "node1")

		f.deletePod("node1")
		f.Pass(2 * maxWait)
		f.ExpectTasks("Attach on node1")
		f.done("Attach on node1", false)
		f.ExpectTasks("Detach on node1")
		f.done("Detach on node1", false)
		f.ExpectTasks("Attach on node2")
		kubetest.Equal(t, "the content after a use", f.Task("Attach on node2").Spec.Volume.Content, "used")
	})
}

func TestAStaleCacheDoesNotGetAMountedVolumeDetached(t *testing.T) {
	withController(t, ownVolume, func(_ *testing.T, f *fixture) {
		f.addPod("node1")
		f.done("Attach on node1", false)
		f.HoldWatches("assignments")
		f.done("Attach on node1", true)
		f.deletePod("node1")
		f.ExpectTasks("Withdraw on node1")
	})
}

func TestAFailedAttachIsExplainedAndTriedAgain(t *testing.T) {
	withController(t, ownVolume, func(t *testing.T, f *fixture) {
		f.addPod("node1")
		f.Answer(
			f.Task("Attach on node1").Name,
			berthv1.Status{Result: berthv1.Failed, Message: "the array is offline"},
		)
		f.ExpectEvent("pod-node1", "FailedAttachVolume", "the array is offline")
		kubetest.Equal(t, "the outcome of the next attempt", f.Task("Attach on node1").Outcome(), berthv1.Pending)
	})
}

func TestARestartLeavesAnAttachmentAlone(t *testing.T) {
	withController(t, ownVolume, func(t *testing.T, f *fixture) {
		f.addPod("node1")
		f.done("Attach on node1", true)
		before := f.Task("Attach on node1")
		f.stop()
		f.start()
		f.Pass(2 * maxWait)
		kubetest.Equal(t, "the record", f.Task("Attach on node1"), before)
	})
}

func TestADeadNodeIsFencedBeforeItsVolumeMoves(t *testing.T) {
	withController(t, fenceableOwn, func(t *testing.T, f *fixture) {
		f.loseNodeInUse()
		f.ExpectTasks("Attach on node1")
		f.Pass(maxWait)
		f.ExpectTasks("Fence on node2", "Revoke on node1")
		kubetest.Equal(t, "the node to fence", f.Task("Fence on node2").Spec.From, "node1")

		f.Answer(f.Task("Fence on node2").Name, berthv1.Status{Result: berthv1.Done})
		f.ExpectTasks("Attach on node2", "Revoke on node1")
		f.done("Revoke on node1", false)
		f.ExpectTasks("Attach on node2")
	})
}

func TestWithoutRemoteDetachOnlyTheOperatorForces(t *testing.T) {
	withController(t, ownVolume, func(_ *testing.T, f *fixture) {
		f.loseNodeInUse()
		f.Pass(2 * maxWait)
		f.ExpectTasks("Attach on node1")
		kubetest.Edit(f.Cluster, f.Core.Nodes(), "node1", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		})
		f.ExpectTasks("Fence on node2", "Revoke on node1")
	})
}

func TestSomeVolumesAreNotBerthsToAttach(t *testing.T) {
	for name, s := range map[string]setup{"no attach call": unattachedOwn, "another driver": leftToUpstream} {
		t.Run(name, func(t *testing.T) {
			withController(t, s, func(t *testing.T, f *fixture) {
				f.addPod("node1")
				f.ExpectTasks()
				kubetest.Equal(t, "the number of VolumeAttachments", len(f.volumeAttachments()), 0)
			})
		})
	}
}

func TestAnotherDriversVolumeIsAttachedInKubernetesPlace(t *testing.T) {
	withController(t, foreignVolume, func(t *testing.T, f *fixture) {
		const name = "kubernetes.io/csi/other.example^disk"
		listed := func() []corev1.AttachedVolume {
			return kubetest.Get(f.Cluster, f.Core.Nodes(), "node1").Status.VolumesAttached
		}
		setInUse := func(names ...corev1.UniqueVolumeName) {
			kubetest.Edit(f.Cluster, f.Core.Nodes(), "node1", func(n *corev1.Node) {
				n.Status.VolumesInUse = names
			}, "status")
		}
		f.addPod("node1")
		kubetest.Equal(t, "the number of VolumeAttachments", len(f.volumeAttachments()), 1)
		kubetest.Equal(t, "the node's volumes before the attacher answers", listed(), nil)
		attached := func(a *storagev1.VolumeAttachment) { a.Status.Attached = true }
		kubetest.Edit(f.Cluster, f.Storage.VolumeAttachments(), f.volumeAttachments()[0].Name, attached, "status")
		kubetest.Equal(t, "the node's volumes", listed(), []corev1.AttachedVolume{{Name: name}})

		setInUse(name)
		f.deletePod("node1")
		kubetest.Equal(t, "the VolumeAttachments of a mounted volume", len(f.volumeAttachments()), 1)
		setInUse()
		kubetest.Equal(t, "the VolumeAttachments after the unmount", len(f.volumeAttachments()), 0)
		kubetest.Equal(t, "the node's volumes at the end", listed(), nil)
	})
}

func TestAnAttachWaitsForAnAgentThatHasTheFeature(t *testing.T) {
	withController(t, ownVolume, func(_ *testing.T, f *fixture) {
		setFeatures := func(features ...berthv1.Feature) {
			change := func(a *berthv1.Assignment) { a.Status.Features = features }
			kubetest.Edit(f.Cluster, f.Assignments, api.ReportName("node1"), change, "status")
		}
		setFeatures(berthv1.FeatureProvision)
		f.addPod("node1")
		f.ExpectTasks()
		f.ExpectEvent("pod-node1", "FailedAttachVolume", "lacks a feature (Attach)")

		setFeatures(berthv1.AllFeatures()...)
		f.Pass(time.Minute)
		f.ExpectTasks("Attach on node1")
	})
}
