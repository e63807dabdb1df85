package orphans_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/kube/orphans"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// withOrphan runs a test in a cluster whose node1 has the volume "old", which was made for the claim app/data.
func withOrphan(t *testing.T, test func(*testing.T, *kubetest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New(t)
		addNodeWithOrphan(c, "node1")
		test(t, c)
	})
}

func addNodeWithOrphan(c *kubetest.Cluster, node string) {
	c.AddNode(node)
	report := &berthv1.Assignment{Spec: berthv1.Spec{Node: node, Task: berthv1.Report}}
	report.Name = api.ReportName(node)
	spec := berthv1.VolumeSpec{ID: "old", Name: "old", Driver: volume.Bounded, Claim: "app/data", Class: "secret"}
	report.Status.Inventory = &berthv1.Inventory{
		Volumes: []berthv1.StoredVolume{{VolumeSpec: spec, Capacity: volume.GiB}},
	}
	kubetest.Create(c, c.Assignments, report)
}

func changeInventory(c *kubetest.Cluster, change func(*berthv1.Inventory)) {
	edit := func(a *berthv1.Assignment) { change(a.Status.Inventory) }
	kubetest.Edit(c, c.Assignments, api.ReportName("node1"), edit, "status")
}

func startDeletion(c *kubetest.Cluster) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := orphans.Delete(c.T.Context(), c.Client, orphans.Deletion{Volume: "old"})
		ended <- err
	}()
	c.Settle()
	return ended
}

func expectRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func TestAnOrphanIsErasedByItsClassesMethod(t *testing.T) {
	withOrphan(t, func(t *testing.T, c *kubetest.Cluster) {
		kubetest.Create(c, c.Storage.StorageClasses(), &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "secret"}, Parameters: map[string]string{"wipe": "zero"},
		})
		ended := startDeletion(c)
		task := c.Task("Delete on node1")
		kubetest.Equal(t, "the wipe method", task.Spec.Volume.Wipe, "zero")
		c.Answer(task.Name, berthv1.Status{Result: berthv1.Working})
		c.Pass(10 * time.Minute)
		c.Answer(task.Name, berthv1.Status{Result: berthv1.Done})
		changeInventory(c, func(i *berthv1.Inventory) { i.Volumes = nil })
		testenv.Must(t, <-ended)
	})
}

func TestADeletionThatFailsOrNeverBeginsIsWithdrawn(t *testing.T) {
	withOrphan(t, func(t *testing.T, c *kubetest.Cluster) {
		expectRefusal(t, <-startDeletion(c), "has not begun to delete it")
		c.ExpectTasks()
		queued := startDeletion(c)
		c.Answer(c.Task("Delete on node1").Name, berthv1.Status{Result: berthv1.Waiting, Message: "others come first"})
		expectRefusal(t, <-queued, "the request has been withdrawn")
		ended := startDeletion(c)
		c.Answer(c.Task("Delete on node1").Name, berthv1.Status{Result: berthv1.Failed, Message: "it is busy"})
		expectRefusal(t, <-ended, "it is busy; the request has been withdrawn")
		c.ExpectTasks()
	})
}

func TestOnlyAnOrphanIsDeleted(t *testing.T) {
	withPV := func(source corev1.PersistentVolumeSource, name string) func(*kubetest.Cluster) {
		return func(c *kubetest.Cluster) {
			kubetest.Create(c, c.Core.PersistentVolumes(), &corev1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{
					Name: name,
				},
				Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source},
			})
		}
	}
	csi := corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: volume.CSIDriver, VolumeHandle: "old"},
	}
	flex := corev1.PersistentVolumeSource{FlexVolume: &corev1.FlexPersistentVolumeSource{Driver: volume.Bounded}}
	for name, c := range map[string]struct {
		prepare func(*kubetest.Cluster)
		refusal string
	}{
		"it has a PV":                 {withPV(csi, "old"), "it has a PersistentVolume"},
		"it has a PV of another name": {withPV(csi, "renamed"), "lists a volume old"},
		"it has a flexVolume PV":      {withPV(flex, "old"), "lists a volume old"},
		"it is on two nodes":          {func(c *kubetest.Cluster) { addNodeWithOrphan(c, "node2") }, "--node"},
		"its PV names a node that has gone": {func(c *kubetest.Cluster) {
			pv := objects.NewPV(volume.Spec{ID: "old", Name: "old"}, volume.DriverState{})
			api.PlaceOn(pv, "former-name")
			kubetest.Create(c, c.Core.PersistentVolumes(), pv)
		}, "stands for it, but names another node"},
		"its pod has yet to mount it again": {func(c *kubetest.Cluster) {
			pod := kubetest.Create(c, c.Core.Pods("app"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
			changeInventory(c, func(i *berthv1.Inventory) {
				i.Volumes[0].Pod = &berthv1.Pod{Namespace: "app", Name: "web", UID: string(pod.UID)}
			})
		}, "its pod app/web still exists"},
		"it is in use": {func(c *kubetest.Cluster) {
			changeInventory(c, func(i *berthv1.Inventory) { i.Volumes[0].InUse = true })
		}, "a pod uses it"},
	} {
		t.Run(name, func(t *testing.T) {
			withOrphan(t, func(t *testing.T, cluster *kubetest.Cluster) {
				c.prepare(cluster)
				ended := startDeletion(cluster)
				cluster.ExpectTasks()
				expectRefusal(t, <-ended, c.refusal)
			})
		})
	}
}

func TestAnOrphanIsGivenOnlyToAClaimThatCanBindIt(t *testing.T) {
	withOrphan(t, func(t *testing.T, c *kubetest.Cluster) {
		claims := c.Core.PersistentVolumeClaims("app")
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
		claim.Spec.StorageClassName, claim.Spec.Resources.Requests = new("secret"), objects.Storage(2*volume.GiB)
		kubetest.Create(c, claims, claim)
		_, err := orphans.Adopt(t.Context(), c.Client, orphans.Adoption{Volume: "old"})
		expectRefusal(t, err, "asks for more than the volume's 1Gi")

		kubetest.Edit(c, claims, "data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests = objects.Storage(volume.GiB)
		})
		pv, err := orphans.Adopt(t.Context(), c.Client, orphans.Adoption{Volume: "old"})
		testenv.Must(t, err)
		kubetest.Equal(t, "the claim", pv.Spec.ClaimRef, &corev1.ObjectReference{Namespace: "app", Name: "data"})
		kubetest.Equal(t, "the policy", pv.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		kubetest.Equal(t, "the affinity", pv.Spec.NodeAffinity, api.OnlyOn("node1"))
	})
}
