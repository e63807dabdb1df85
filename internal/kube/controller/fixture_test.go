package controller

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A fixture is a running controller with two nodes, of which node2 has more room, and the class "berth". The test
// plays the agents and Kubernetes. Its one claim is app/data.
type fixture struct {
	*kubetest.Cluster
	pvs    kubetest.Kind[*corev1.PersistentVolume]
	claims kubetest.Kind[*corev1.PersistentVolumeClaim]
	stop   func()
	// metrics are those of the controller that was started last.
	metrics *prometheus.Registry
}

const networkDriver = "example/array"

func withController(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: kubetest.New(t)}
		f.pvs, f.claims = f.Core.PersistentVolumes(), f.Core.PersistentVolumeClaims("app")
		f.start()
		for node, free := range map[string]int64{"node1": 10 * volume.GiB, "node2": 20 * volume.GiB} {
			f.AddNode(node)
			f.report(node, func(inventory *berthv1.Inventory) {
				inventory.Pools = []berthv1.Pool{{Name: config.DefaultPool, Free: free}}
				inventory.Drivers = []berthv1.Driver{{Name: volume.Bounded, Pooled: true}, {Name: networkDriver}}
			})
		}
		f.addClass("berth", storagev1.VolumeBindingWaitForFirstConsumer, nil)
		test(t, f)
	})
}

func (f *fixture) start() {
	f.metrics = prometheus.NewRegistry()
	f.stop = f.Start(func(ctx context.Context) {
		opts := Options{Namespace: api.DefaultNamespace, WipeClasses: []string{"drives"}}
		newController(ctx, f.Client, opts).run(ctx, f.metrics)
	})
}

func (f *fixture) reportOf(node string) *berthv1.Assignment {
	return kubetest.Get(f.Cluster, f.Assignments, api.ReportName(node))
}

// report has a node answer its report, with a change to its last inventory.
func (f *fixture) report(node string, change func(*berthv1.Inventory)) {
	status := f.reportOf(node).Status
	if status.Inventory == nil {
		status.Inventory, status.Features = &berthv1.Inventory{}, berthv1.AllFeatures()
	}
	change(status.Inventory)
	status.Result = berthv1.Done
	f.Answer(api.ReportName(node), status)
}

// reportUnchanged has a node answer the present spec of its report.
func (f *fixture) reportUnchanged(node string) { f.report(node, func(*berthv1.Inventory) {}) }

// answer has an agent answer a task that has changed something on its node.
func (f *fixture) answer(task string, result berthv1.Result, capacity int64, message string) {
	f.T.Helper()
	status := berthv1.Status{Result: result, Message: message}
	status.MayHaveSideEffects, status.Capacity = true, capacity
	f.Answer(f.Task(task).Name, status)
}

func (f *fixture) addClass(name string, mode storagev1.VolumeBindingMode, parameters map[string]string) {
	kubetest.Create(f.Cluster, f.Storage.StorageClasses(), &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: name},
		Provisioner:       volume.CSIDriver,
		Parameters:        parameters,
		VolumeBindingMode: &mode,
		ReclaimPolicy:     new(corev1.PersistentVolumeReclaimDelete),
	})
}

// newClaim returns a claim for which Kubernetes has found no PV.
func newClaim(name, class string, size int64) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: objects.Storage(size)},
	}}
	claim.Name, claim.Annotations = name, map[string]string{helpers.AnnStorageProvisioner: volume.CSIDriver}
	return claim
}

// addClaim adds a claim for 1 GiB, and returns the name of its future PV. Node is the scheduler's choice, or "".
func (f *fixture) addClaim(class, node string) (pv string) {
	claim := newClaim("data", class, volume.GiB)
	if node != "" {
		claim.Annotations[helpers.AnnSelectedNode] = node
	}
	return "pvc-" + string(kubetest.Create(f.Cluster, f.claims, claim).UID)
}

// addBoundClaim takes a claim through provisioning on node1, and returns the name of its PV.
func (f *fixture) addBoundClaim(class string) (pv string) {
	pv = f.addClaim(class, "node1")
	f.answer("Provision on node1", berthv1.Done, volume.GiB, "")
	f.bind(pv)
	return pv
}

func (f *fixture) claim() *corev1.PersistentVolumeClaim {
	return kubetest.Get(f.Cluster, f.claims, "data")
}

func (f *fixture) pv(name string) *corev1.PersistentVolume {
	f.T.Helper()
	return kubetest.Get(f.Cluster, f.pvs, name)
}

func (f *fixture) expectNoPV(name string) {
	f.T.Helper()
	if kubetest.Find(f.Cluster, f.pvs, name) != nil {
		f.T.Fatalf("PersistentVolume %s exists", name)
	}
}

// bind does what Kubernetes does to bind the claim to a PV.
func (f *fixture) bind(name string) {
	kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) {
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "app", Name: "data", UID: f.claim().UID}
	})
	f.setPhase(name, corev1.VolumeBound)
	kubetest.Edit(f.Cluster, f.claims, "data", func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = name })
	kubetest.Edit(f.Cluster, f.claims, "data", func(c *corev1.PersistentVolumeClaim) {
		c.Status.Phase, c.Status.Capacity = corev1.ClaimBound, objects.Storage(volume.GiB)
	}, "status")
}

// release deletes the claim, and marks its PV as Kubernetes then does.
func (f *fixture) release(pv string) {
	kubetest.Delete(f.Cluster, f.claims, "data")
	f.setPhase(pv, corev1.VolumeReleased)
}

func (f *fixture) setPhase(name string, phase corev1.PersistentVolumePhase) {
	kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) { pv.Status.Phase = phase }, "status")
}

func (f *fixture) retain(name string) {
	kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (f *fixture) failNode(name string) {
	kubetest.Edit(f.Cluster, f.Core.Nodes(), name, func(n *corev1.Node) { n.Status.Conditions = nil }, "status")
}
