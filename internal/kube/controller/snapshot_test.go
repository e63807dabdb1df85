package controller

import (
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// In these tests, the fixture also plays the common snapshot controller.

type content = snapshotv1.VolumeSnapshotContent

// addContent adds the VolumeSnapshot app/NAME and its content, which has the same name and the policy Delete.
func (f *fixture) addContent(name string, source snapshotv1.VolumeSnapshotContentSource) {
	s := kubetest.Create(f.Cluster, f.Snapshots("app"), &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     &snapshotv1.VolumeSnapshotStatus{BoundVolumeSnapshotContentName: &name, ReadyToUse: new(true)},
	})
	kubetest.Create(f.Cluster, f.SnapshotContents(), &content{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Finalizers: []string{"snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"},
		},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: volume.CSIDriver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete, Source: source,
			VolumeSnapshotRef: corev1.ObjectReference{Namespace: "app", Name: name, UID: s.UID},
		},
	})
}

// answerWithSnapshot has an agent describe the one snapshot of a task.
func (f *fixture) answerWithSnapshot(task string) {
	a, status := f.Task(task), berthv1.Status{Result: berthv1.Done}
	status.Snapshots = []berthv1.FoundSnapshot{{ID: a.Spec.Snapshots.Members[0].ID, Taken: 7, Capacity: volume.GiB}}
	f.Answer(a.Name, status)
}

// beginSnapshot asks for the snapshot "first" of the claim, which it puts on node1.
func (f *fixture) beginSnapshot() {
	f.addContent("first", snapshotv1.VolumeSnapshotContentSource{VolumeHandle: new(f.addBoundClaim("berth"))})
}

// addSnapshot takes that snapshot, and returns its handle.
func (f *fixture) addSnapshot() string {
	f.beginSnapshot()
	f.answerWithSnapshot("Snapshot on node1")
	f.ExpectTasks()
	return *f.content("first").Status.SnapshotHandle
}

func (f *fixture) content(name string) *content {
	return kubetest.Find(f.Cluster, f.SnapshotContents(), name)
}

func (f *fixture) deleteSnapshot(name string) {
	kubetest.Edit(f.Cluster, f.SnapshotContents(), name, func(c *content) {
		c.Annotations = map[string]string{"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"}
	})
	kubetest.Delete(f.Cluster, f.SnapshotContents(), name)
}

func (f *fixture) retainSnapshot(name string) {
	kubetest.Edit(f.Cluster, f.SnapshotContents(), name, func(c *content) {
		c.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain
	})
}

func (f *fixture) expectContentGone(name string, tasks ...string) {
	f.T.Helper()
	kubetest.Equal(f.T, "whether the content has gone", f.content(name) == nil, true)
	f.ExpectTasks(tasks...)
}

func TestASnapshotHasNoCreationTimeBeforeItIsTaken(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.beginSnapshot()
		f.answer("Snapshot on node1", berthv1.NoSpace, 0, "the pool is full")
		status := f.content("first").Status
		kubetest.Equal(t, "the error", *status.Error.Message, "node node1 cannot take it: the pool is full")
		kubetest.Equal(t, "the creation time", status.CreationTime, nil)
		f.answerWithSnapshot("Snapshot on node1")
		status = f.content("first").Status
		if !*status.ReadyToUse || status.Error != nil || *status.CreationTime != 7 ||
			!strings.HasPrefix(*status.SnapshotHandle, "node1/snap-") {
			t.Errorf("the status is %+v", status)
		}
	})
}

func TestAnOlderAgentIsGivenNoSnapshot(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		status := f.reportOf("node1").Status
		status.Features = nil
		f.Answer(api.ReportName("node1"), status)
		f.beginSnapshot()
		f.ExpectTasks()
		f.ExpectEvent("first", objects.ReasonSnapshotFailed, "lacks a feature (Snapshots)")
	})
}

func TestWhenASnapshotIsErased(t *testing.T) {
	for name, test := range map[string]func(*fixture, string){
		"not while its VolumeSnapshot stays": func(f *fixture, _ string) {
			kubetest.Delete(f.Cluster, f.SnapshotContents(), "first")
			f.ExpectTasks()
			kubetest.Delete(f.Cluster, f.Snapshots("app"), "first")
			f.Pass(time.Minute)
			f.ExpectTasks("DeleteSnapshot on node1")
		},
		"not under Retain, even if the cache is behind": func(f *fixture, _ string) {
			release := f.HoldWatches("volumesnapshotcontents")
			f.deleteSnapshot("first")
			f.retainSnapshot("first")
			release()
			f.expectContentGone("first")
		},
		"not if the policy changes while the node is away": func(f *fixture, _ string) {
			f.failNode("node1")
			f.deleteSnapshot("first")
			f.ExpectEvent("first", objects.ReasonSnapshotFailed, "waits for node node1, which is not Ready")
			f.retainSnapshot("first")
			f.expectContentGone("first")
		},
		"only with the last content that has its handle": func(f *fixture, handle string) {
			f.addContent("second", snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &handle})
			f.answerWithSnapshot("FindSnapshot on node1")
			f.deleteSnapshot("first")
			f.expectContentGone("first")
			f.deleteSnapshot("second")
			f.answer("DeleteSnapshot on node1", berthv1.Done, 0, "")
			f.expectContentGone("second")
		},
		"when its node returns, unless a new content has claimed it": func(f *fixture, handle string) {
			f.deleteSnapshot("first")
			kubetest.Delete(f.Cluster, f.Core.Nodes(), "node1")
			f.Pass(time.Minute)
			f.expectContentGone("first", "DeleteSnapshot on node1")
			f.AddNode("node1")
			f.addContent("second", snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &handle})
			f.ExpectTasks("FindSnapshot on node1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) { test(f, f.addSnapshot()) })
		})
	}
}

func TestASnapshotThatWasNeverPublishedIsErased(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.beginSnapshot()
		f.retainSnapshot("first")
		f.deleteSnapshot("first")
		f.answer("DeleteSnapshot on node1", berthv1.Done, 0, "")
		f.expectContentGone("first")
	})
}

// addCopy adds the claim app/copy, for which the scheduler has selected node2. It returns the name of its future PV.
func (f *fixture) addCopy(kind objects.SourceKind, source string) string {
	claim := newClaim("copy", "berth", volume.GiB)
	claim.Annotations[helpers.AnnSelectedNode], claim.Spec.DataSource = "node2", objects.NewDataSource(kind, source)
	return "pvc-" + string(kubetest.Create(f.Cluster, f.claims, claim).UID)
}

func TestACopyIsMadeOnTheNodeThatTheSchedulerHasSelected(t *testing.T) {
	for kind, source := range map[objects.SourceKind]string{objects.FromSnapshot: "first", objects.FromClaim: "data"} {
		withController(t, func(t *testing.T, f *fixture) {
			f.addSnapshot()
			pv := f.addCopy(kind, source)
			f.ExpectTasks("Receive on node2", "Send on node1")
			f.ExpectEvent("copy", objects.ReasonWorking, "being copied from node node1 to node node2")
			lent := f.Task("Receive on node2").Spec.Transfer.Snapshots[0].As
			f.reach("Receive on node2")
			kubetest.Equal(
				t,
				"the source",
				*f.Task("Restore on node2").Spec.Volume.Source,
				berthv1.Source{Snapshot: lent},
			)
			f.answer("Restore on node2", berthv1.Done, volume.GiB, "")
			kubetest.Equal(t, "the affinity", f.pv(pv).Spec.NodeAffinity, api.OnlyOn("node2"))
			kubetest.Equal(t, "the content", f.pv(pv).Annotations[objects.ContentKey], string(volume.ContentUsed))
			f.Settle()
			f.expectStep(berthv1.StepUndo)
			f.reach("Send on node1")
			f.reach("Receive on node2")
			f.ExpectTasks()
		})
	}
}

func TestACopyGoesToItsSourceIfTheSelectedNodeHasNoRoomForALoan(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addSnapshot()
		f.report("node2", func(i *berthv1.Inventory) { i.Pools[0].Free = 3 * volume.GiB / 2 })
		f.addCopy(objects.FromSnapshot, "first")
		f.ExpectTasks("Restore on node1")
	})
}

func TestACopyThatNoPodWaitsForStaysOnTheNodeOfItsSource(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addSnapshot()
		f.addClass("eager", storagev1.VolumeBindingImmediate, nil)
		claim := newClaim("copy", "eager", volume.GiB)
		claim.Spec.DataSource = objects.NewDataSource(objects.FromSnapshot, "first")
		kubetest.Create(f.Cluster, f.claims, claim)
		f.ExpectTasks("Restore on node1")
	})
}

func TestASnapshotThatHasMovedIsFoundByItsOldHandle(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		id := volume.SnapshotID(strings.TrimPrefix(f.addSnapshot(), "node1/"))
		f.report("node2", func(i *berthv1.Inventory) { i.Snapshots = []berthv1.StoredSnapshot{{ID: id}} })
		kubetest.Delete(f.Cluster, f.Core.Nodes(), "node1")
		f.addCopy(objects.FromSnapshot, "first")
		f.answer("Restore on node2", berthv1.Done, volume.GiB, "")
		f.deleteSnapshot("first")
		f.ExpectTasks("DeleteSnapshot on node2")
	})
}

func TestAnotherNamespacesContentIsNotRestored(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addSnapshot()
		kubetest.Edit(f.Cluster, f.SnapshotContents(), "first", func(c *content) { c.Spec.VolumeSnapshotRef.UID = "x" })
		f.addCopy(objects.FromSnapshot, "first")
		f.ExpectEvent("copy", objects.ReasonProvisioningFailed, "is not bound to it")
		f.ExpectTasks()
	})
}
