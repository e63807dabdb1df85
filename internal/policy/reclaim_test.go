package policy

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMustReclaim(t *testing.T) {
	for name, c := range map[string]struct {
		pv                   *corev1.PersistentVolume
		onMachine, onCluster bool
	}{
		"available":               {newPV(), false, false},
		"bound":                   {newPV(inPhase(corev1.VolumeBound, "u1")), false, false},
		"released":                {newPV(released), true, true},
		"failed":                  {newPV(inPhase(corev1.VolumeFailed, "u1")), true, true},
		"retained":                {newPV(released, retained), false, false},
		"released, without a UID": {newPV(inPhase(corev1.VolumeReleased, "")), true, false},
	} {
		expect(t, name+" on one machine", OneMachine.MustReclaim(c.pv), c.onMachine)
		expect(t, name+" on a cluster", Cluster.MustReclaim(c.pv), c.onCluster)
	}
}

func TestKeepsReleasedData(t *testing.T) {
	for name, c := range map[string]struct {
		pv   *corev1.PersistentVolume
		want bool
	}{
		"bound":    {newPV(inPhase(corev1.VolumeBound, "u1"), retained), false},
		"released": {newPV(released), false},
		"failed":   {newPV(inPhase(corev1.VolumeFailed, "u1")), true},
		"retained": {newPV(released, retained), true},
	} {
		expect(t, name, OneMachine.KeepsReleasedData(c.pv), c.want)
	}
}

func TestErasureOnACluster(t *testing.T) {
	hostPath := func(pv *corev1.PersistentVolume) {
		pv.Spec.Local, pv.Spec.HostPath = nil, &corev1.HostPathVolumeSource{Path: "/srv"}
	}
	byOther, listed := annotated(objects.ProvisionedByKey, "example.com/other"), []string{"fast"}
	for name, c := range map[string]struct {
		pv          *corev1.PersistentVolume
		wipeClasses []string
		want        Erasure
		refusal     string
	}{
		"made by Berth":                {newPV(csi("a"), provisioned), nil, DeleteVolume, ""},
		"a hand-written CSI PV":        {newPV(csi("a")), listed, NoErasure, "never deletes one"},
		"a discovered disk":            {newPV(discovered, provisioned), nil, WipeDisk, ""},
		"a hand-written disk":          {newPV(), nil, NoErasure, "--wipe-class"},
		"a hand-written, listed disk":  {newPV(), listed, WipeDisk, ""},
		"another provisioner's disk":   {newPV(byOther), listed, NoErasure, ""},
		"a hostPath of a listed class": {newPV(hostPath), listed, NoErasure, ""},
	} {
		got, err := Cluster.Erasure(c.pv, OriginByPV(c.pv), c.wipeClasses)
		expect(t, name, got, c.want)
		expectError(t, name, err, c.refusal)
	}
}

func TestErasureOnOneMachine(t *testing.T) {
	for name, c := range map[string]struct {
		pv      *corev1.PersistentVolume
		plan    volume.Plan
		want    Erasure
		refusal string
	}{
		"an image":                {newPV(csi("a")), volume.Plan{Provision: true, OnNode: true}, DeleteVolume, ""},
		"a share that Berth made": {newPV(csi("a")), volume.Plan{Provision: true}, DeleteVolume, ""},
		"a discovered disk":       {newPV(discovered), volume.Plan{OnNode: true}, WipeDisk, ""},
		"a hand-written disk":     {newPV(), volume.Plan{OnNode: true}, WipeDisk, ""},
		"an external share":       {newPV(csi("a"), provisioned), volume.Plan{}, NoErasure, "this csi volume"},
	} {
		got, err := OneMachine.Erasure(c.pv, OriginByPlan(c.pv, c.plan), nil)
		expect(t, name, got, c.want)
		expectError(t, name, err, c.refusal)
		expect(t, name+" is refused for good", errors.Is(err, volume.ErrRefused), c.refusal != "")
	}
}

func TestAPVsWipeMethodTakesPrecedence(t *testing.T) {
	class := newClass("wipe", "zero")
	expect(t, "both", WipeMethod(newPV(annotated(objects.WipeKey, "shred")), class), volume.WipeShred)
	expect(t, "only the class's", WipeMethod(newPV(), class), volume.WipeZero)
	expect(t, "neither", WipeMethod(newPV(), nil), "")
}

func TestCheckSoleOwner(t *testing.T) {
	pv, second := newPV(csi("a")), func(pv *corev1.PersistentVolume) { pv.Name = "pv2" }
	for name, c := range map[string]struct {
		other   *corev1.PersistentVolume
		refusal string
	}{
		"itself":          {pv, ""},
		"another volume":  {newPV(csi("b"), second), ""},
		"a local PV":      {newPV(second), ""},
		"the same handle": {newPV(csi("a"), second), "pv2 has the same volume handle"},
	} {
		expectError(t, name, CheckSoleOwner(pv, []*corev1.PersistentVolume{c.other}), c.refusal)
	}
}

func TestWipeBeforeDeletion(t *testing.T) {
	shredded, zeroing := newPV(annotated(objects.WipeKey, "shred")), newClass("wipe", "zero")
	for name, c := range map[string]struct {
		pv                   *corev1.PersistentVolume
		class                *Class
		storedOnNode         bool
		onMachine, onCluster volume.WipeMethod
	}{
		"no method":                        {newPV(), nil, true, "", ""},
		"a method that only removes":       {newPV(), newClass("wipe", "remove"), true, "", ""},
		"the class's method":               {newPV(), zeroing, true, "zero", "zero"},
		"the PV's method":                  {shredded, zeroing, true, "shred", "shred"},
		"the class's, for a remote volume": {newPV(), zeroing, false, "", ""},
		"the PV's, for a remote volume":    {shredded, zeroing, false, "", "shred"},
	} {
		expect(t, name+" on one machine", OneMachine.WipeBeforeDeletion(c.pv, c.class, c.storedOnNode), c.onMachine)
		expect(t, name+" on a cluster", Cluster.WipeBeforeDeletion(c.pv, c.class, c.storedOnNode), c.onCluster)
	}
}

func TestSameErasure(t *testing.T) {
	for name, c := range map[string]struct {
		change pvEdit
		same   bool
	}{
		"a failure":           {inPhase(corev1.VolumeFailed, "u1"), true},
		"another annotation":  {annotated(objects.DeletingKey, "p1"), true},
		"the policy Retain":   {retained, false},
		"another claim":       {inPhase(corev1.VolumeReleased, "u2"), false},
		"another source":      {csi("a"), false},
		"another wipe method": {annotated(objects.WipeKey, "shred"), false},
	} {
		expect(t, name, SameErasure(newPV(released), newPV(released, c.change)), c.same)
	}
}
