package controller

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// A cluster has two Ready nodes, with a pool each, and the class "berth".
type cluster struct {
	snapshot
	reports map[string]*berthv1.Assignment
	class   *storagev1.StorageClass
}

func (c *cluster) add(resource string, o api.Object) {
	o.SetResourceVersion("1")
	o.SetUID(types.UID("uid-" + o.GetName()))
	c.objects[resource] = append(c.objects[resource], o)
}

func newCluster() *cluster {
	c := &cluster{reports: map[string]*berthv1.Assignment{}}
	c.objects = map[string][]api.Object{
		"persistentvolumes": nil, "persistentvolumeclaims": nil, "pods": nil, "csistoragecapacities": nil,
	}
	for _, name := range []string{"node1", "node2"} {
		node := &corev1.Node{}
		node.Name, node.Labels = name, map[string]string{api.TopologyKey: name}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		c.add("nodes", node)
		report := &berthv1.Assignment{Spec: berthv1.Spec{Node: name, Task: berthv1.Report}}
		report.Name, report.Status.Result = api.ReportName(name), berthv1.Done
		report.Status.Features = berthv1.AllFeatures()
		report.Status.Inventory = &berthv1.Inventory{
			Pools:   []berthv1.Pool{{Name: config.DefaultPool, Free: volume.GiB}},
			Drivers: []berthv1.Driver{{Name: volume.Bounded, Pooled: true}},
		}
		c.add("assignments", report)
		c.reports[name] = report
	}
	c.class = c.addClass("berth", volume.CSIDriver)
	return c
}

func (c *cluster) addClass(name, provisioner string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{Provisioner: provisioner, Parameters: map[string]string{}}
	class.Name, class.VolumeBindingMode = name, new(storagev1.VolumeBindingWaitForFirstConsumer)
	c.add("storageclasses", class)
	return class
}

// addPV adds a PV for the volume "image" on node1, which was made for an earlier claim app/data.
func (c *cluster) addPV(name string, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
	spec := volume.Spec{ID: "image", Name: name, Driver: volume.Bounded, Claim: "app/data", Class: "berth"}
	pv, _ := policy.Adopt(spec, 16*volume.MiB)
	pv.Annotations[objects.NodeKey], pv.Spec.NodeAffinity, pv.Status.Phase = "node1", api.OnlyOn("node1"), phase
	pv.Spec.ClaimRef.UID, pv.Spec.PersistentVolumeReclaimPolicy = "earlier", corev1.PersistentVolumeReclaimDelete
	c.add("persistentvolumes", pv)
	return pv
}

// addLostPV adds a bound PV whose annotation names a node that went long ago.
func (c *cluster) addLostPV(affinity *corev1.VolumeNodeAffinity) {
	pv := c.addPV("pv", corev1.VolumeBound)
	pv.Annotations[objects.NodeKey], pv.Annotations[objects.NodeGoneKey] = "gone", "2020-01-01T00:00:00Z"
	pv.Spec.NodeAffinity = affinity
}

// addLocalPV adds a released, hand-written PV whose class says to shred it.
func (c *cluster) addLocalPV() *corev1.PersistentVolume {
	c.addClass("drives", "kubernetes.io/no-provisioner").Parameters["wipe"] = "shred"
	pv := c.addPV("pv", corev1.VolumeReleased)
	pv.Annotations, pv.Spec.StorageClassName = map[string]string{}, "drives"
	pv.Spec.CSI, pv.Spec.Local = nil, &corev1.LocalVolumeSource{Path: "/mnt/a"}
	return pv
}

// addClaim adds a new claim app/data, for which the scheduler has chosen node2.
func (c *cluster) addClaim() *corev1.PersistentVolumeClaim {
	_, claim := policy.Adopt(volume.Spec{Claim: "app/data", Class: "berth", Size: 16 * volume.MiB}, volume.GiB)
	claim.Annotations = map[string]string{helpers.AnnSelectedNode: "node2"}
	claim.Annotations[helpers.AnnStorageProvisioner] = volume.CSIDriver
	c.add("persistentvolumeclaims", claim)
	return claim
}

func (c *cluster) addUnconfirmed() {
	c.reports["node1"].Status.Inventory.Unconfirmed = []berthv1.UnconfirmedVolume{{ID: "image", Claim: "app/data"}}
}

// A scenario names a line that the controller must come to write, and one that it must not.
type scenario struct {
	name        string
	setUp       func(*cluster)
	want, never []string
}

func play(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster()
			s.setUp(c)
			c.runUntil(t, s.want)
			if s.never != nil && c.has(s.never) {
				t.Errorf("a line has %q", s.never)
			}
		})
	}
}

var (
	deletesClaim = []string{"DELETE persistentvolumeclaims/data"}
	erases       = []string{"POST", `"task":"Delete"`}
	provisions   = []string{"POST", `"task":"Provision"`}
)

func TestLostClaims(t *testing.T) {
	play(t, []scenario{
		{"both name the lost node", func(c *cluster) { c.addLostPV(api.OnlyOn("gone")) }, deletesClaim, nil},
		{"the affinity names another", func(c *cluster) { c.addLostPV(api.OnlyOn("node2")) },
			[]string{"NodeMismatch", "does not allow"}, deletesClaim},
		{"the affinity allows any", func(c *cluster) { c.addLostPV(nil) },
			[]string{"NodeMismatch", "allows node node1"}, deletesClaim},
		{"a pod runs with it", func(c *cluster) {
			c.addLostPV(api.OnlyOn("gone"))
			pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node2", Volumes: []corev1.Volume{{Name: "v"}}}}
			pod.Name, pod.Namespace = "user", "app"
			pod.Spec.Volumes[0].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
			c.add("pods", pod)
		}, []string{"a pod runs with it on node node2"}, deletesClaim},
	})
}

func TestErasing(t *testing.T) {
	play(t, []scenario{
		{"the only PV", func(c *cluster) { c.addPV("pv", corev1.VolumeReleased) }, erases, nil},
		{"a second PV has the handle", func(c *cluster) {
			c.addPV("pv", corev1.VolumeReleased)
			c.addPV("second", corev1.VolumeBound)
		}, []string{"PersistentVolume second has the same volume handle"}, erases},
		{"the affinity names another node", func(c *cluster) {
			c.addPV("pv", corev1.VolumeReleased).Spec.NodeAffinity = api.OnlyOn("node2")
		}, []string{objects.ReasonFailedDelete, "does not allow"}, erases},
		{"a provision has ended, and its PV has lost the annotation", func(c *cluster) {
			delete(c.addPV("pv", corev1.VolumeBound).Annotations, objects.NodeKey)
			v := &berthv1.Volume{VolumeSpec: berthv1.VolumeSpec{ID: "image"}, PV: "pv"}
			v.Pooled = true
			job := api.NewAssignment(berthv1.Provision, v, "node1")
			job.Status.Result, job.Status.MayHaveSideEffects = berthv1.Done, true
			c.add("assignments", job)
		}, []string{"DELETE assignments/provision-"}, []string{`"task":"Delete"`}},
		{"a local PV takes its class's method", func(c *cluster) { c.addLocalPV() },
			[]string{`"task":"Wipe"`, `"wipe":"shred"`}, nil},
		{"its own method comes first", func(c *cluster) { c.addLocalPV().Annotations[objects.WipeKey] = "zero" },
			[]string{`"task":"Wipe"`, `"wipe":"zero"`}, nil},
		{"an adopted image takes its class's method", func(c *cluster) {
			c.addPV("pv", corev1.VolumeReleased)
			c.class.Parameters["wipe"] = "shred"
		}, []string{`"task":"Delete"`, `"wipe":"shred"`}, nil},
	})
}

func TestAdoption(t *testing.T) {
	retained := func(c *cluster) *corev1.PersistentVolume {
		c.addClaim()
		c.addUnconfirmed()
		pv := c.addPV("pv", corev1.VolumeReleased)
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		return pv
	}
	play(t, []scenario{
		{"the data is on another node, without a PV", func(c *cluster) {
			c.addClaim()
			c.addUnconfirmed()
		}, []string{"node node1 has volume image", "kubectl berth adopt"}, provisions},
		{"its PV is not bound yet", func(c *cluster) { retained(c).Spec.ClaimRef.UID = "" },
			[]string{"pv is reserved for this claim"}, provisions},
		{"an earlier claim's PV is retained", func(c *cluster) { retained(c) }, provisions, nil},
		{"the node hears of that PV", func(c *cluster) { retained(c) },
			[]string{"PATCH assignments/report-node1", `"confirmed":["image"]`}, nil},
	})
}

func TestIgnoredSettings(t *testing.T) {
	misspelt := func(c *cluster) {
		c.addClaim()
		c.class.Parameters["csi.storage.k8s.io/fsType"] = "xfs"
	}
	play(t, []scenario{
		{"a misspelt key is named", misspelt, []string{objects.ReasonIgnored, "class berth", "/fsType"}, nil},
		{"and its class works as before", misspelt, provisions, []string{"POST", "xfs"}},
		{"a claim's limit", func(c *cluster) {
			claim := c.addClaim()
			claim.Spec.Resources.Limits = claim.Spec.Resources.Requests
		}, []string{objects.ReasonIgnored, "resources.limits"}, nil},
		{"a claim's own parameters", func(c *cluster) { c.addClaim().Annotations["berth.dev/parameters"] = "{}" },
			[]string{objects.ReasonIgnored, "berth.dev/parameters"}, nil},
		{"a PV's secret", func(c *cluster) {
			c.addPV("pv", corev1.VolumeBound).Spec.CSI.NodeExpandSecretRef = &corev1.SecretReference{Name: "s"}
		}, []string{objects.ReasonIgnored, "nodeExpandSecretRef"}, nil},
		{"a class that is named in an annotation is recorded", func(c *cluster) {
			claim := c.addClaim()
			claim.Spec.StorageClassName, claim.Annotations[corev1.BetaStorageClassAnnotation] = nil, "berth"
		}, []string{`"task":"Provision"`, `"class":"berth"`}, nil},
	})
}

func TestFaults(t *testing.T) {
	full := func(c *cluster, node string) *corev1.PersistentVolume {
		fault := volume.Fault{Reason: volume.FaultFull, Message: "it is full"}
		c.reports[node].Status.Inventory.Faults = []berthv1.Fault{api.FaultToV1("image", fault)}
		return c.addPV("pv", corev1.VolumeBound)
	}
	const sentence = "on node node1: it is full"
	play(t, []scenario{
		{"the PV is marked", func(c *cluster) { full(c, "node1") },
			[]string{"PATCH persistentvolumes/pv", sentence}, nil},
		{"the claim is told", func(c *cluster) { full(c, "node1").Annotations[objects.UnhealthyKey] = sentence },
			[]string{objects.ReasonUnhealthy, sentence}, nil},
		{"a copy on another node does not count", func(c *cluster) {
			full(c, "node2").Annotations[objects.UnhealthyKey] = sentence
		}, []string{objects.ReasonHealthy}, []string{"node2: it is full"}},
	})
}

// A field that a newer Kubernetes adds must be honoured, refused or noted before it is listed here.
func TestEveryFieldIsAccountedFor(t *testing.T) {
	for kind, fields := range map[reflect.Type]struct{ honoured, refused, noted string }{
		reflect.TypeFor[corev1.PersistentVolumeClaimSpec](): {
			"AccessModes Resources VolumeName StorageClassName VolumeMode VolumeAttributesClassName",
			"Selector DataSource DataSourceRef", "",
		},
		reflect.TypeFor[corev1.VolumeResourceRequirements](): {"Requests", "", "Limits"},
		reflect.TypeFor[corev1.PersistentVolumeSpec](): {
			"Capacity PersistentVolumeSource AccessModes ClaimRef PersistentVolumeReclaimPolicy StorageClassName " +
				"MountOptions VolumeMode NodeAffinity VolumeAttributesClassName", "", "",
		},
		reflect.TypeFor[corev1.CSIPersistentVolumeSource](): {
			"Driver VolumeHandle ReadOnly FSType VolumeAttributes NodeStageSecretRef NodePublishSecretRef", "",
			"ControllerPublishSecretRef ControllerExpandSecretRef NodeExpandSecretRef",
		},
		reflect.TypeFor[storagev1.StorageClass](): {
			"TypeMeta ObjectMeta Provisioner Parameters ReclaimPolicy MountOptions AllowVolumeExpansion " +
				"VolumeBindingMode AllowedTopologies", "", "",
		},
	} {
		known := strings.Fields(fields.honoured + " " + fields.refused + " " + fields.noted)
		for field := range kind.Fields() {
			if !slices.Contains(known, field.Name) {
				t.Errorf("nothing says what becomes of %s.%s", kind.Name(), field.Name)
			}
		}
	}
}
