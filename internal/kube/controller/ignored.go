package controller

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file names, in events, the settings that are accepted and have no effect.

// warnAboutIgnored raises an event for each sentence that an object did not have before.
func (c *controller) warnAboutIgnored(object runtime.Object, before, now []string) {
	for _, sentence := range now {
		if !slices.Contains(before, sentence) {
			c.warn(object, objects.ReasonIgnored, "%s", sentence)
		}
	}
}

// ignoredInOrder covers the class too, since the claim's author may not see the class's events.
func ignoredInOrder(o *policy.Order) (sentences []string) {
	for _, sentence := range o.Class.Ignored {
		sentences = append(sentences, "class "+o.Class.Name+": "+sentence)
	}
	if o.Spec.Block && len(o.Class.Object.MountOptions) > 0 {
		sentences = append(sentences, "class "+o.Class.Name+": mountOptions have no effect on a raw device")
	}
	if err := o.CheckAutoGrow(); err != nil {
		sentences = append(sentences, "class "+o.Class.Name+": parameter autoGrowTo has no effect: "+err.Error())
	}
	if len(o.Claim.Spec.Resources.Limits) > 0 {
		sentences = append(sentences, "resources.limits has no effect: the request alone sets the volume's size")
	}
	for _, name := range slices.Sorted(maps.Keys(o.Claim.Spec.Resources.Requests)) {
		if name != corev1.ResourceStorage {
			sentences = append(sentences, "the request for "+string(name)+" has no effect: only storage counts")
		}
	}
	for _, key := range []string{objects.ClaimParametersKey, objects.AutoGrowToKey, corev1.MountOptionAnnotation} {
		if o.Claim.Annotations[key] != "" {
			sentences = append(sentences, "the annotation "+key+" has no effect: on a cluster only the class sets that")
		}
	}
	return sentences
}

// equivalentInPV says how a PV gets the effect of a class's parameter, where it can.
var equivalentInPV = map[string]string{
	volume.ParamWipe:     "use the annotation " + objects.WipeKey,
	volume.ParamAffinity: "use spec.nodeAffinity",
}

// ignoredInPV covers the PVs that Berth mounts. Kubelet mounts local ones by its own rules. The PV may be nil.
func ignoredInPV(pv *corev1.PersistentVolume) []string {
	if pv == nil || !objects.IsBerthCSI(pv) {
		return nil
	}
	csi := pv.Spec.CSI
	sentences := objects.ParameterWarnings(csi.VolumeAttributes)
	for _, key := range objects.ClassOnlyAttributes(csi.VolumeAttributes) {
		advice := cmp.Or(equivalentInPV[key], "it is a parameter of a class")
		sentences = append(sentences, "the attribute "+key+" has no effect: "+advice)
	}
	const noAutoGrowth = "the annotation " + objects.AutoGrowToKey + " has no effect: "
	if limit, err := objects.AutoGrowLimit(pv); err != nil {
		sentences = append(sentences, noAutoGrowth+err.Error())
	} else if limit > 0 && pv.Annotations[objects.NodeKey] == "" {
		sentences = append(sentences, noAutoGrowth+"the annotation "+objects.NodeKey+" must name the volume's node")
	}
	const onlyAtMount = " has no effect: a driver gets a Secret only when it mounts, from nodePublishSecretRef"
	for _, setting := range []struct {
		given    bool
		sentence string
	}{
		{csi.ControllerPublishSecretRef != nil, "controllerPublishSecretRef" + onlyAtMount},
		{csi.ControllerExpandSecretRef != nil, "controllerExpandSecretRef" + onlyAtMount},
		{csi.NodeExpandSecretRef != nil && !objects.EncryptedByBerth(objects.FromAttributes(csi.VolumeAttributes)),
			"nodeExpandSecretRef" + onlyAtMount},
		{objects.OverriddenFSType(csi.VolumeAttributes, csi.FSType) != "",
			"the filesystem in volumeAttributes has no effect: the field fsType takes precedence"},
		{objects.IsBlock(pv.Spec.VolumeMode) && len(pv.Spec.MountOptions) > 0,
			"mountOptions have no effect on a raw device"},
		{pv.Annotations[corev1.MountOptionAnnotation] != "",
			"the annotation " + corev1.MountOptionAnnotation + " has no effect: use spec.mountOptions"},
		{pv.Annotations[objects.AlphaAffinity] != "" && pv.Spec.NodeAffinity == nil,
			"the annotation " + objects.AlphaAffinity + " has no effect: " +
				"`berth migrate` moves it to spec.nodeAffinity"},
	} {
		if setting.given {
			sentences = append(sentences, setting.sentence)
		}
	}
	return sentences
}
