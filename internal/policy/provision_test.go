package policy

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func TestParseClass(t *testing.T) {
	class := ParseClass(&storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "fast"},
		Provisioner: volume.CSIDriver,
		Parameters: map[string]string{
			"fsType": "xfs", "pool": "ssd", "wipe": "zero", "nodeAffinity": "yes", "option.wipe": "the driver's",
			"csi.storage.k8s.io/node-publish-secret-name": "${pvc.name}-key",
			"csi.storage.k8s.io/unknown":                  "1",
		},
		MountOptions:         []string{"noatime,nodev"},
		ReclaimPolicy:        new(corev1.PersistentVolumeReclaimRetain),
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
		AllowedTopologies: []corev1.TopologySelectorTerm{
			{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "rack", Values: []string{"r1"}}}},
		},
	})
	expect(t, "the template", class.Template, volume.Spec{
		Driver: volume.Bounded, FSType: "xfs", Options: map[string]string{"pool": "ssd", "wipe": "the driver's"},
		MountOptions: []string{"noatime", "nodev"}, Dynamic: true, Class: "fast",
	})
	expect(t, "the wipe method", class.Wipe, volume.WipeZero)
	expect(t, "the reclaim policy", class.Reclaim, corev1.PersistentVolumeReclaimRetain)
	expect(t, "the switches", class.IsBerths && class.WaitsForPod && class.AllowsGrowth && class.tiedToNode, true)
	expect(t, "the topology", class.Topology, objects.OnlyOn("rack", "r1"))
	secret := &corev1.SecretReference{Namespace: "app", Name: "data-key"}
	expect(t, "the Secret", class.Secrets(newClaim()).Publish, secret)
	expectText(t, "the warnings", strings.Join(class.Ignored, "\n"), "csi.storage.k8s.io/unknown has no effect")
}

func TestParseClassFillsInKubernetesDefaults(t *testing.T) {
	class := newClass()
	expect(t, "the reclaim policy", class.Reclaim, corev1.PersistentVolumeReclaimDelete)
	expect(t, "any switch", class.WaitsForPod || class.AllowsGrowth || class.tiedToNode, false)
	expect(t, "the topology", class.Topology, nil)
	expect(t, "the Secret", class.Secrets(newClaim()).Publish, nil)
}

func TestNoOwnParameterReachesTheDriver(t *testing.T) {
	for _, key := range volume.OwnParameters {
		expect(t, "the options for "+key, len(newClass(key, "true").Template.Options), 0)
	}
}

func TestMayProvision(t *testing.T) {
	foreign := ParseClass(&storagev1.StorageClass{Provisioner: "example.com/other"})
	for name, c := range map[string]struct {
		claim *corev1.PersistentVolumeClaim
		class *Class
		want  bool
	}{
		"a pending claim":         {newClaim(), newClass(), true},
		"a missing class":         {newClaim(), nil, false},
		"another provisioner":     {newClaim(), foreign, false},
		"a claim that names a PV": {newClaim(bound), newClass(), false},
		"a deleted claim":         {newClaim(deleted), newClass(), false},
	} {
		expect(t, name, MayProvision(c.claim, c.class), c.want)
	}
}

func withParameters(text string) claimEdit {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{objects.ClaimParametersKey: text}
	}
}

func TestOnlyOneMachineLetsAClaimAddParameters(t *testing.T) {
	class, claim := newClass("pool", "ssd", "thin", "true"), newClaim(withParameters(`{"pool":"hdd","wipe":"zero"}`))
	for site, want := range map[Site]struct {
		pool string
		wipe volume.WipeMethod
	}{OneMachine: {"hdd", volume.WipeZero}, Cluster: {"ssd", ""}} {
		o, err := site.OrderForClaim(claim, class)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, site.String(), o.Spec, volume.Spec{
			ID: "pvc-u1", Name: "pvc-u1", Driver: volume.Bounded, Size: volume.GiB, Dynamic: true,
			Options: map[string]string{"pool": want.pool, "thin": "true"},
			Claim:   "app/data", Class: "fast", AccessModes: claim.Spec.AccessModes,
		})
		expect(t, site.String(), o.Class.Wipe, want.wipe)
		o.Spec.Options["pool"] = "changed by the caller"
	}
	expect(t, "the class's template", class.Template.Options["pool"], "ssd")
	expect(t, "the class's object", class.Object.Parameters["pool"], "ssd")

	_, err := OneMachine.OrderForClaim(newClaim(withParameters("pool=hdd")), class)
	expectError(t, "parameters that are not JSON", err, "annotation berth.dev/parameters")
}

func TestOrderForRequest(t *testing.T) {
	for _, c := range []struct{ least, most, want int64 }{
		{0, 0, volume.GiB},
		{5 * volume.MiB, 0, 5 * volume.MiB},
		{0, 5 * volume.MiB, 5 * volume.MiB},
		{0, 5 * volume.GiB, volume.GiB},
	} {
		o := OrderForRequest(Request{Name: "a", MinBytes: c.least, MaxBytes: c.most})
		expect(t, fmt.Sprint("the size between ", c.least, " and ", c.most), o.Spec.Size, c.want)
	}
	o := OrderForRequest(Request{
		Name: strings.Repeat("a", 129), FSType: "xfs", Parameters: map[string]string{"fsType": "ext4"},
	})
	expect(t, "the filesystem", o.Spec.FSType, "xfs")
	expect(t, "the id is within CSI's limit", len(o.Spec.ID) <= 128, true)
}

func TestCheckOrderForAClaim(t *testing.T) {
	const onNode, onNetwork = true, false
	manyWriters, manyReaders := accessMode(corev1.ReadWriteMany), accessMode(corev1.ReadOnlyMany)
	withSource := func(c *corev1.PersistentVolumeClaim) { c.Spec.DataSource = &corev1.TypedLocalObjectReference{} }
	tied, unreadable := newClass("nodeAffinity", "true"), newClass("nodeAffinity", "perhaps")
	for name, c := range map[string]struct {
		site         Site
		claim        *corev1.PersistentVolumeClaim
		class        *Class
		storedOnNode bool
		reach        Reach
		refusal      string
	}{
		"an image":                    {Cluster, newClaim(), newClass(), onNode, OneNode, ""},
		"a share":                     {Cluster, newClaim(manyWriters), newClass(), onNetwork, AnyNode, ""},
		"a tied share":                {Cluster, newClaim(), tied, onNetwork, OneNode, ""},
		"a tied share for many":       {Cluster, newClaim(manyWriters), tied, onNetwork, OneNode, "on one node"},
		"an image for many":           {Cluster, newClaim(manyReaders), newClass(), onNode, OneNode, "on one node"},
		"a selector":                  {Cluster, newClaim(withSelector), newClass(), onNode, OneNode, "selector"},
		"a source":                    {Cluster, newClaim(withSource), newClass(), onNode, OneNode, "dataSource"},
		"an unreadable tie":           {Cluster, newClaim(), unreadable, onNode, OneNode, "neither true nor false"},
		"alone, an unreadable tie":    {OneMachine, newClaim(), unreadable, onNode, OneNode, ""},
		"alone, an image for many":    {OneMachine, newClaim(manyWriters), newClass(), onNode, OneNode, ""},
		"alone, a source is not lost": {OneMachine, newClaim(withSource), newClass(), onNode, OneNode, "dataSource"},
	} {
		o, err := c.site.OrderForClaim(c.claim, c.class)
		if err != nil {
			t.Fatal(err)
		}
		reach, err := c.site.CheckOrder(o, c.storedOnNode)
		expect(t, name, reach, c.reach)
		expectError(t, name, err, c.refusal)
	}
}

func TestCheckOrderForARequest(t *testing.T) {
	for name, c := range map[string]struct {
		request      Request
		storedOnNode bool
		refusal      string
	}{
		"an image":      {Request{}, true, ""},
		"a share":       {Request{}, false, "in the node's pools"},
		"a source":      {Request{Source: volume.Source{Snapshot: "s"}}, true, ""},
		"a wipe method": {Request{Parameters: map[string]string{"wipe": "zero"}}, true, "no wipe parameter"},
		"many nodes":    {Request{ManyNodes: true}, true, "one node only"},
	} {
		_, err := CSIService.CheckOrder(OrderForRequest(c.request), c.storedOnNode)
		expectError(t, name, err, c.refusal)
	}
}

func TestOnlyDataOnTheNodeCanBeOverwritten(t *testing.T) {
	expectError(t, "an image", CheckWipe(volume.WipeZero, volume.Plan{OnNode: true}), "")
	expectError(t, "a share that is removed", CheckWipe(volume.WipeRemove, volume.Plan{}), "")
	expectError(t, "a share that is zeroed", CheckWipe(volume.WipeZero, volume.Plan{}), "can only be removed")
}

func TestThePVOfAnOrderLeadsBackToItsVolume(t *testing.T) {
	o, err := Cluster.OrderForClaim(newClaim(rawDevice), newClass("pool", "ssd", "wipe", "shred"))
	if err != nil {
		t.Fatal(err)
	}
	pv := o.PV(o.Spec, volume.DriverState{Capacity: 2 * volume.GiB})
	source, err := objects.FromPV(pv)
	expectError(t, "translating it", err, "")
	expect(t, "it is the same volume", source.ID == o.Spec.ID && source.SameSource(o.Spec), true)
	expect(t, "its size", source.Size, 2*volume.GiB)
	expect(t, "its origin", OriginByPV(pv), Provisioned)
	expect(t, "its wipe method without the class", WipeMethod(pv, nil), volume.WipeShred)
}

func TestCheckSelector(t *testing.T) {
	for _, site := range []Site{OneMachine, Cluster} {
		expectError(t, "no selector on "+site.String(), site.CheckSelector(newClaim()), "")
		expectError(t, "a selector on "+site.String(), site.CheckSelector(newClaim(withSelector)), "with a selector")
	}
}
