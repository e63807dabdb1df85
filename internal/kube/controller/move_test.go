package controller

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const sender, receiver = "Send on node1", "Receive on node2"

// reach has agents answer, in turn, that they have carried out the present step of their transfer.
func (f *fixture) reach(tasks ...string) {
	f.T.Helper()
	for _, task := range tasks {
		a := f.Task(task)
		a.Status.Result, a.Status.Transfer.Reached = berthv1.Done, a.Spec.Transfer.Epoch
		a.Status.Transfer.Accepted = a.Status.Transfer.Accepted || a.Spec.Transfer.Step == berthv1.StepSwitch
		f.Answer(a.Name, a.Status)
	}
}

func (f *fixture) expectStep(want berthv1.Step) {
	f.T.Helper()
	kubetest.Equal(f.T, "the step", f.Task(receiver).Spec.Transfer.Step, want)
}

func (f *fixture) addMove(to string) {
	m := &berthv1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Name: "move"}, Spec: berthv1.MoveSpec{Claim: "data", To: to}}
	kubetest.Create(f.Cluster, f.Moves("app"), m)
}

func (f *fixture) expectMove(phase berthv1.MovePhase, text string) {
	f.T.Helper()
	s := kubetest.Get(f.Cluster, f.Moves("app"), "move").Status
	if s.Phase != phase || !strings.Contains(s.Message, text) {
		f.T.Fatalf("want %s with %q, got %s with %q", phase, text, s.Phase, s.Message)
	}
}

// addListedClaim adds the claim, whose volume node1 then lists until it has been released.
func (f *fixture) addListedClaim(class string) (pv string) {
	pv = f.addBoundClaim(class)
	stored := berthv1.StoredVolume{VolumeSpec: berthv1.VolumeSpec{ID: volume.ID(pv)}}
	f.report("node1", func(i *berthv1.Inventory) { i.Volumes = []berthv1.StoredVolume{stored} })
	return pv
}

// sealed takes a move of the idle claim as far as the step Seal, and returns the name of the PV.
func (f *fixture) sealed(to string) (pv string) {
	pv = f.addListedClaim("berth")
	f.addMove(to)
	f.reach(sender, receiver, sender)
	f.expectStep(berthv1.StepSeal)
	return pv
}

func (f *fixture) addThirdNode() {
	f.AddNode("node3")
	f.report("node3", func(inventory *berthv1.Inventory) {
		inventory.Pools = []berthv1.Pool{{Name: config.DefaultPool, Free: 5 * volume.GiB}}
		inventory.Drivers = []berthv1.Driver{{Name: volume.Bounded, Pooled: true}}
	})
}

func TestTheNewPVIsTheOldOneAsItLastWasOnAnotherNode(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		name := f.sealed("")
		f.reach(receiver)
		f.retain(name) // That is after the successor was first stored.
		old := f.pv(name)
		f.reach(receiver, receiver)
		now := f.pv(name)
		wanted := old.DeepCopy()
		api.PlaceOn(wanted, "node2")
		kubetest.Equal(t, "the spec", now.Spec, wanted.Spec)
		kubetest.Equal(t, "the annotations", now.Annotations, wanted.Annotations)
		kubetest.Equal(t, "whether it was replaced", now.UID != old.UID, true)
		f.expectMove(berthv1.MoveCleaningUp, "node1 erases the old copy")
		f.report("node1", func(i *berthv1.Inventory) { i.Volumes = nil })
		f.reach(sender, receiver)
		f.ExpectTasks()
		f.expectMove(berthv1.MoveSucceeded, "from node node1 to node node2")
		f.Pass(25 * time.Hour)
		kubetest.Equal(t, "whether the move has gone", kubetest.Find(f.Cluster, f.Moves("app"), "move") == nil, true)
	})
}

func TestAMoveThatIsTornAwayAfterTheSwitchIsFinished(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		name := f.sealed("")
		f.reach(receiver)
		f.stop()
		f.reach(receiver)
		kubetest.Edit(f.Cluster, f.Moves("app"), "move", func(m *berthv1.VolumeMove) { m.Finalizers = nil })
		kubetest.Delete(f.Cluster, f.Moves("app"), "move")
		kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
		kubetest.Delete(f.Cluster, f.pvs, name)
		f.start()
		kubetest.Equal(t, "the affinity", f.pv(name).Spec.NodeAffinity, api.OnlyOn("node2"))
		f.expectStep(berthv1.StepRelease)
	})
}

func TestAMoveWaitsWhileAnotherReplacesItsPV(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		name := f.sealed("")
		f.reach(receiver)
		defer f.HoldWatches("assignments")() // The test then plays the first move, to halt it between its writes.
		f.reach(receiver)
		expectWaiting := func(namespace, move string, spec berthv1.MoveSpec) {
			t.Helper()
			m := &berthv1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Name: move}, Spec: spec}
			kubetest.Create(f.Cluster, f.Moves(namespace), m)
			s := kubetest.Get(f.Cluster, f.Moves(namespace), move).Status
			kubetest.Equal(t, move, string(s.Phase)+": "+s.Message,
				"Pending: it waits for the move move, which has the same data")
		}
		kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) { pv.Finalizers = []string{"a/b"} })
		kubetest.Delete(f.Cluster, f.pvs, name)
		expectWaiting("app", "half-deleted", berthv1.MoveSpec{Claim: "data"})
		kubetest.Edit(f.Cluster, f.pvs, name, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
		expectWaiting("app", "deleted", berthv1.MoveSpec{Claim: "data"})
		expectWaiting(api.DefaultNamespace, "by-its-pv", berthv1.MoveSpec{Volume: name})
	})
}

func TestAClaimThatIsDeletedIsReclaimedOnlyOnceItsMoveIsUndone(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.release(f.sealed(""))
		f.expectStep(berthv1.StepUndo)
		f.expectMove(berthv1.MoveFailed, "claim data has been deleted")
		f.ExpectTasks(receiver, sender)
		f.reach(sender, receiver)
		f.ExpectTasks("Delete on node1")
	})
}

func TestAGrowthWaitsForTheSwitchAndGoesToTheNewNode(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.sealed("")
		kubetest.Edit(f.Cluster, f.claims, "data", func(c *corev1.PersistentVolumeClaim) {
			c.Spec.Resources.Requests = objects.Storage(2 * volume.GiB)
		})
		f.ExpectTasks(receiver, sender)
		f.reach(receiver, receiver)
		f.ExpectTasks("Grow on node2", receiver, sender)
	})
}

func (f *fixture) expectGauges(want map[string]float64) {
	f.T.Helper()
	families, err := f.metrics.Gather()
	if err != nil {
		f.T.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		if _, isWanted := want[family.GetName()]; isWanted {
			got[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	kubetest.Equal(f.T, "the gauges", got, want)
}

func TestMetricsCountTheMovesThatRunAndThoseThatWait(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.expectGauges(map[string]float64{"berth_moves": 0, "berth_moves_waiting": 0})
		pv := f.sealed("")
		f.expectGauges(map[string]float64{"berth_moves": 1, "berth_moves_waiting": 0})
		f.Answer(f.Task(receiver).Name, berthv1.Status{Result: berthv1.Failed, Message: "the disk has failed"})
		f.expectMove(berthv1.MoveStopping, "the disk has failed")
		f.expectGauges(map[string]float64{"berth_moves": 1, "berth_moves_waiting": 1})
		f.release(pv)
		f.expectMove(berthv1.MoveFailed, "claim data has been deleted")
		f.expectGauges(map[string]float64{"berth_moves": 0, "berth_moves_waiting": 0})
	})
}

func TestATargetThatWillNotDoIsGivenUp(t *testing.T) {
	for name, fail := range map[string]func(*fixture){
		"no room": func(f *fixture) {
			f.Answer(f.Task(receiver).Name, berthv1.Status{Result: berthv1.NoSpace, Message: "the pool is full"})
		},
		"not Ready": func(f *fixture) {
			f.failNode("node2")
			f.Pass(3 * time.Minute)
		},
		"deleted": func(f *fixture) { kubetest.Delete(f.Cluster, f.Core.Nodes(), "node2") },
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) {
				f.addThirdNode()
				f.sealed("")
				fail(f)
				f.expectStep(berthv1.StepUndo)
				if f.reach(sender); name == "no room" {
					f.reach(receiver)
				}
				f.Task("Receive on node3")
			})
			withController(t, func(_ *testing.T, f *fixture) {
				f.addThirdNode()
				f.sealed("node2")
				fail(f)
				f.expectMove(berthv1.MoveFailed, "nothing has left node node1")
			})
		})
	}
}

// addOwnedPod adds a pod that has the claim and an owner. Its node may be "".
func (f *fixture) addOwnedPod(node string) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, RestartPolicy: corev1.RestartPolicyAlways}}
	pod.Name, pod.OwnerReferences = "db", []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
	kubetest.Create(f.Cluster, f.Core.Pods("app"), pod)
}

// addAgentPod adds the pod of node2's agent.
func (f *fixture) addAgentPod(ready corev1.ConditionStatus) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node2"}}
	pod.Name = "berth-node-2"
	pod.Labels = map[string]string{"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "node"}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	kubetest.Create(f.Cluster, f.Core.Pods(api.DefaultNamespace), pod)
}

func TestAPodIsLetInAgainOnlyIfTheLastRoundFails(t *testing.T) {
	for name, c := range map[string]struct {
		result  berthv1.Result
		agent   corev1.ConditionStatus
		step    berthv1.Step
		phase   berthv1.MovePhase
		message string
	}{
		"it is slow": {
			berthv1.Working, corev1.ConditionTrue, berthv1.StepSeal, berthv1.MoveStopping, "the rest is copied",
		},
		"it fails": {
			berthv1.Failed, corev1.ConditionTrue, berthv1.StepCopy, berthv1.MoveCopying, "after this error: no route",
		},
		"the agent has died": {
			berthv1.Working, corev1.ConditionFalse, berthv1.StepCopy, berthv1.MoveCopying,
			"the agent on node node2 is not running; see pod berth-system/berth-node-2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, f *fixture) {
				answer := func() {
					a := f.Task(receiver)
					a.Status.Result, a.Status.Message = c.result, "no route"
					f.Answer(a.Name, a.Status)
				}
				f.addAgentPod(c.agent)
				f.sealed("")
				answer()
				f.Pass(time.Hour) // No pod waits yet.
				f.addOwnedPod("node1")
				f.Pass(30 * time.Second)
				f.expectStep(berthv1.StepSeal)
				f.Pass(30 * time.Second)
				f.expectStep(c.step)
				f.reach(sender)
				answer()
				f.Pass(time.Hour)
				f.expectMove(c.phase, c.message)
			})
		})
	}
}

func TestAMoveSaysThatItsCopyIsBeingVerified(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addListedClaim("berth")
		f.addMove("")
		f.reach(sender)
		f.expectMove(berthv1.MoveCopying, "it is being copied to node node2")
		a := f.Task(sender)
		a.Status.Transfer.Verifying = true
		f.Answer(a.Name, a.Status)
		f.expectMove(berthv1.MoveCopying, "its copy on node node2 is being verified")
	})
}

func TestTheCopyIsKeptIfTheSourceIsDeleted(t *testing.T) {
	withController(t, func(t *testing.T, f *fixture) {
		name := f.sealed("")
		kubetest.Delete(f.Cluster, f.Core.Nodes(), "node1")
		f.Pass(time.Hour)
		f.expectStep(berthv1.StepSeal)
		f.expectMove(berthv1.MoveStopping, "what has been copied to node node2 is kept")

		// The last round had been verified, and only its answer was late.
		f.reach(receiver, receiver, receiver)
		kubetest.Equal(t, "the affinity", f.pv(name).Spec.NodeAffinity, api.OnlyOn("node2"))
		f.Pass(time.Minute)
		f.expectMove(berthv1.MoveSucceeded, "")
		f.ExpectTasks(sender) // That erases the old copy if the node ever returns.
	})
}

func TestTheCopyIsKeptIfTheSourceComesBackEmpty(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.sealed("")
		f.report("node1", func(i *berthv1.Inventory) { i.Volumes = nil })
		f.failNode("node2")
		f.Pass(time.Hour)
		f.expectStep(berthv1.StepSeal)
	})
}

func TestANodeThatWasGivenUpIsTriedAgainLater(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addListedClaim("berth")
		f.addMove("")
		f.cordon("node2", true)
		f.reach(sender, receiver)
		f.expectStep(berthv1.StepUndo)
		f.cordon("node2", false)
		f.reach(sender, receiver)
		f.expectMove(berthv1.MovePending, "node node2 has been given up until")
		f.Pass(3 * time.Minute)
		f.expectStep(berthv1.StepCopy)
	})
}

func TestAMoveSaysWhyItCannotBegin(t *testing.T) {
	for want, prepare := range map[string]func(*fixture){
		"lacks a feature (Transfers)": func(f *fixture) {
			status := f.reportOf("node2").Status
			status.Features = nil
			f.Answer(api.ReportName("node2"), status)
		},
		"pool default on node node2 has 0": func(f *fixture) {
			f.report("node2", func(i *berthv1.Inventory) { i.Pools[0].Free = 0 })
		},
		"node node1, which has its data and is not Ready": func(f *fixture) { f.failNode("node1") },
		"node node2 is cordoned":                          func(f *fixture) { f.cordon("node2", true) },
	} {
		withController(t, func(_ *testing.T, f *fixture) {
			f.addBoundClaim("berth")
			prepare(f)
			f.addMove("")
			f.expectMove(berthv1.MovePending, want)
			f.ExpectTasks()
		})
	}
}

func (f *fixture) cordon(node string, cordoned bool) {
	kubetest.Edit(f.Cluster, f.Core.Nodes(), node, func(n *corev1.Node) { n.Spec.Unschedulable = cordoned })
}

func TestOnlyAVolumeWithTheSettingAndAPodFollowsADrain(t *testing.T) {
	withController(t, func(_ *testing.T, f *fixture) {
		f.addClass("follows", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"moveOnDrain": "true"})
		f.addListedClaim("follows")
		f.cordon("node1", true)
		f.ExpectTasks()

		f.addOwnedPod("")
		f.expectStep(berthv1.StepSeal)

		kubetest.Edit(f.Cluster, f.claims, "data", func(c *corev1.PersistentVolumeClaim) {
			c.Annotations[objects.MoveOnDrainKey] = "no way"
		})
		f.ExpectEvent("data", objects.ReasonMoveHeldUp, "write true or false")
		f.expectStep(berthv1.StepUndo)
		f.reach(sender, receiver)
		f.ExpectTasks()
	})
}
