package controller

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// addPod adds an unscheduled pod, and those of its claims that do not exist. Each asks for the same number of GiB.
func (f *fixture) addPod(name string, gib int64, claims ...string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, claimName := range claims {
		source := corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName},
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claimName, VolumeSource: source})
		if kubetest.Find(f.Cluster, f.claims, claimName) == nil {
			kubetest.Create(f.Cluster, f.claims, newClaim(claimName, "berth", gib*volume.GiB))
		}
	}
	kubetest.Create(f.Cluster, f.Core.Pods("app"), pod)
}

// schedule selects a node on the claims, as the scheduler does, without letting the controller settle in between.
func (f *fixture) schedule(node string, claims ...string) {
	for _, name := range claims {
		_, err := api.Patch(f.T.Context(), f.claims, kubetest.Get(f.Cluster, f.claims, name),
			func(c *corev1.PersistentVolumeClaim) { c.Annotations[helpers.AnnSelectedNode] = node })
		testenv.Must(f.T, err)
	}
	f.Settle()
}

func (f *fixture) expectSelected(want map[string]string) {
	f.T.Helper()
	got := map[string]string{}
	for name := range want {
		got[name] = kubetest.Get(f.Cluster, f.claims, name).Annotations[helpers.AnnSelectedNode]
	}
	kubetest.Equal(f.T, "the selected nodes", got, want)
}

func (f *fixture) pvNameOf(claim string) string {
	return pvNameOf(kubetest.Get(f.Cluster, f.claims, claim))
}

// answerFor has a node answer the assignment that began as the provisioning of a claim.
func (f *fixture) answerFor(claim, node string, result berthv1.Result) {
	status := berthv1.Status{Result: result}
	status.MayHaveSideEffects, status.Capacity = result == berthv1.Done, 6*volume.GiB
	f.Answer(api.AssignmentName(berthv1.Provision, volume.ID(f.pvNameOf(claim)), node), status)
}

func (f *fixture) addNodeWith(node string, gib int64) {
	f.AddNode(node)
	f.report(node, func(inventory *berthv1.Inventory) {
		inventory.Pools = []berthv1.Pool{{Name: config.DefaultPool, Free: gib * volume.GiB}}
		inventory.Drivers = []berthv1.Driver{{Name: volume.Bounded, Pooled: true}}
	})
}

func TestAPodsClaimsGetTheirPVsTogether(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("db", 1, "data", "wal")
		f.schedule("node1", "data")
		f.ExpectTasks()
		f.schedule("node1", "wal")
		f.ExpectTasks("Provision on node1", "Provision on node1")
		f.answerFor("data", "node1", berthv1.Done)
		f.Pass(patience)
		f.expectNoPV(f.pvNameOf("data"))
		f.ExpectEvent("data", objects.ReasonWorking, "it waits for claim wal")
		f.answerFor("wal", "node1", berthv1.Done)
		f.pv(f.pvNameOf("data"))
		f.pv(f.pvNameOf("wal"))
		f.ExpectTasks()
	})
}

func TestAPodIsSteeredToANodeWhereItsClaimsFit(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addPod("db", 6, "data", "wal")
		f.schedule("node1", "data", "wal")
		f.expectSelected(map[string]string{"data": "node2", "wal": ""})
		f.ExpectEvent("wal", objects.ReasonWorking, "the scheduler is asked to use node node2")
		f.stop()
		f.start()
		f.Pass(time.Minute)
		f.ExpectTasks() // Nothing is made before the scheduler agrees.

		f.schedule("node2", "wal")
		f.ExpectTasks("Provision on node2", "Provision on node2")
		kubetest.Equal(t, "the proposal", f.claim().Annotations[objects.ProposedNodeKey], "")
	})
}

func TestEachNodeIsProposedInTurnUntilTheSchedulerAcceptsOne(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addNodeWith("node3", 19)
		f.addNodeWith("node4", 18)
		f.addNodeWith("tainted", 99)
		kubetest.Edit(f.Cluster, f.Core.Nodes(), "tainted", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		})
		f.addPod("db", 6, "data", "wal")
		f.schedule("node1", "data", "wal")
		var proposed []string
		for range 5 {
			proposed = append(proposed, f.claim().Annotations[helpers.AnnSelectedNode])
			f.Pass(offerLifetime)
		}
		kubetest.Equal(t, "the proposals", proposed, []string{"node2", "node3", "node4", "node2", "node3"})
		f.ExpectTasks()
	})
}

func TestANodeStaysProposedWhileTheSchedulerMakesRoomThere(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addNodeWith("node3", 19)
		f.addPod("db", 6, "data", "wal")
		f.schedule("node1", "data", "wal")
		nominate := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "node2" }
		kubetest.Edit(f.Cluster, f.Core.Pods("app"), "db", nominate, "status")
		f.Pass(offerLifetime)
		f.expectSelected(map[string]string{"data": "node2", "wal": ""})
	})
}

func TestClaimsThatFitNowhereTogetherTakeNothing(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("db", 12, "data", "wal")
		f.schedule("node2", "data", "wal")
		f.expectSelected(map[string]string{"data": "", "wal": ""})
		f.ExpectEvent("data", objects.ReasonProvisioningFailed, "no node has room for the 2 claims of pod db together")
		f.ExpectTasks()
	})
}

func TestSpaceThatIsPromisedCountsUntilTheNodeReportsIt(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		f.addPod("first", 4, "a", "b")
		f.addPod("second", 4, "data", "wal")
		f.schedule("node1", "a", "b")
		f.stop() // The assignments alone must be enough.
		f.start()
		f.schedule("node1", "data", "wal")
		f.expectSelected(map[string]string{"data": "node2", "wal": ""})
		f.ExpectEvent("data", objects.ReasonWorking, "promised to other claims")

		offered := func() int64 {
			list, err := f.Storage.CSIStorageCapacities(api.DefaultNamespace).List(t.Context(), metav1.ListOptions{})
			testenv.Must(t, err)
			i := slices.IndexFunc(list.Items, func(c storagev1.CSIStorageCapacity) bool {
				return c.Annotations[objects.NodeKey] == "node1"
			})
			return list.Items[i].Capacity.Value() / volume.GiB
		}
		kubetest.Equal(t, "the whole GiB on offer", offered(), 1)
		f.report("node1", func(i *berthv1.Inventory) {
			i.Pools[0].Free = 5500 * volume.MiB // Something else has been deleted meanwhile.
			for _, claim := range []string{"a", "b"} {
				spec := berthv1.VolumeSpec{ID: volume.ID(f.pvNameOf(claim))}
				i.Volumes = append(i.Volumes, berthv1.StoredVolume{VolumeSpec: spec})
			}
		})
		kubetest.Equal(t, "the whole GiB on offer after the report", offered(), 5)
	})
}

func TestOfTwoPodsThatComeAtOnceOneGetsAllOfItsSpace(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("first", 4, "a", "b")
		f.addPod("second", 4, "c", "d")
		f.HoldWatches("assignments")
		f.schedule("node1", "a", "c", "b", "d")
		f.ExpectTasks("Provision on node1", "Provision on node1")
	})
}

func TestAVolumeWithoutAPVIsDeletedIfItsSiblingDoesNotFit(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("db", 1, "data", "wal")
		f.schedule("node1", "data", "wal")
		f.answerFor("data", "node1", berthv1.Done)
		f.answerFor("wal", "node1", berthv1.NoSpace)
		f.expectSelected(map[string]string{"data": "node2", "wal": ""})
		f.expectNoPV(f.pvNameOf("data"))
		f.ExpectTasks("Delete on node1")
	})
}

func TestABoundVolumeIsNeverDeletedToPlaceItsPod(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		pv := f.addBoundClaim("berth")
		f.addPod("db", 6, "data", "wal", "temp")
		f.schedule("node1", "wal", "temp")
		f.expectSelected(map[string]string{"wal": "", "temp": ""})
		f.ExpectEvent("wal", objects.ReasonProvisioningFailed, "the volume of claim data does not allow node node2")
		f.pv(pv)
		f.ExpectTasks()
	})
}

func TestAProposalIsWithdrawnWhenItsPodGoes(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("db", 6, "data", "wal")
		f.schedule("node1", "data", "wal")
		kubetest.Delete(f.Cluster, f.Core.Pods("app"), "db")
		f.expectSelected(map[string]string{"data": "", "wal": ""})
		f.ExpectTasks()
	})
}

func TestClaimsWithDifferentNodesAreBroughtTogether(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("db", 1, "data", "wal")
		f.schedule("node2", "data")
		f.schedule("node1", "wal")
		f.Pass(2 * offerLifetime)
		f.expectSelected(map[string]string{"wal": ""})
		f.ExpectTasks()
	})
}

func TestAStaleCacheOfPodsDoesNotSplitAGroup(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.HoldWatches("pods")
		f.addPod("db", 6, "data", "wal")
		f.schedule("node1", "data", "wal")
		f.expectSelected(map[string]string{"data": "node2", "wal": ""})
		f.ExpectTasks()
	})
}

func TestARefusedClaimHoldsUpItsSiblings(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		shared := newClaim("wal", "berth", volume.GiB)
		shared.Spec.AccessModes[0] = corev1.ReadWriteMany
		kubetest.Create(f.Cluster, f.claims, shared)
		f.addPod("db", 1, "data", "wal")
		f.schedule("node1", "data", "wal")
		f.ExpectEvent("data", objects.ReasonWorking, "it waits for claim wal")
		f.ExpectTasks()
	})
}

func TestANetworkVolumeIsNoPartOfAGroup(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addClass("array", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"driver": networkDriver})
		kubetest.Create(f.Cluster, f.claims, newClaim("backups", "array", volume.GiB))
		f.addPod("db", 1, "data", "backups")
		f.schedule("node1", "data", "backups")
		f.answerFor("data", "node1", berthv1.Done)
		f.pv(f.pvNameOf("data"))
	})
}

func TestVolumesOfOtherDriversLimitTheProposals(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*fixture)
		why     string
	}{
		"bound": {func(f *fixture) {
			bound := newClaim("other", "foreign", volume.GiB)
			bound.Spec.VolumeName = "zonal"
			pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "zonal"}}
			pv.Spec.ClaimRef = objects.ClaimRef(kubetest.Create(f.Cluster, f.claims, bound))
			pv.Spec.NodeAffinity, pv.Status.Phase = api.OnlyOn("node1"), corev1.VolumeBound
			kubetest.Create(f.Cluster, f.pvs, pv)
		}, "the volume of claim other does not allow node node2"},
		"being made": {func(f *fixture) {
			kubetest.Create(f.Cluster, f.claims, newClaim("other", "foreign", volume.GiB))
			f.schedule("node1", "other")
		}, "claim other, which has its node already, does not allow node node2"},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) {
				c.prepare(f)
				f.addPod("db", 6, "data", "wal", "other")
				f.schedule("node1", "data", "wal")
				f.expectSelected(map[string]string{"data": "", "wal": ""})
				f.ExpectEvent("data", objects.ReasonProvisioningFailed, c.why)
			})
		})
	}
}

func TestAProposalDoesNotHoldUpAPodThatSharesAClaim(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addPod("big", 6, "data", "wal")
		f.addPod("small", 6, "data")
		f.schedule("node1", "wal")
		f.expectSelected(map[string]string{"data": "", "wal": "node2"})
		f.schedule("node1", "data")
		f.ExpectTasks("Provision on node1")
	})
}

func TestASingleClaimIsLeftToTheAgentUnlessItWouldTakePromisedSpace(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		for name, gib := range map[string]int64{"first": 6, "second": 6, "huge": 99} {
			f.addPod(name, gib, name)
		}
		f.schedule("node1", "first")
		f.schedule("node1", "second", "huge")
		f.expectSelected(map[string]string{"first": "node1", "second": "", "huge": "node1"})
		f.ExpectTasks("Provision on node1", "Provision on node1")
	})
}
