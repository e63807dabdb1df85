package api

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// What Berth puts on Kubernetes' objects. These are stored, and never change.
const (
	// TopologyKey is the label by which a volume is tied to a node.
	TopologyKey = "berth.dev/node"
	// NodeKey is the annotation that names a PV's node, if it has one.
	NodeKey = "berth.dev/node"
	// ContentKey is the annotation that holds a PV's volume.Content.
	ContentKey = "berth.dev/content"
	// OptionsKey is the annotation that holds, as JSON, the options that a PV's
	// volume was made with, where its driver has added to them.
	OptionsKey = "berth.dev/provisioned-with"
	// NodeGoneKey is the annotation that says since when a PV's node is missing.
	NodeGoneKey = "berth.dev/node-gone-since"
	// Finalizer holds a PV until it is reclaimed, and an attachment until it is undone.
	Finalizer = "berth.dev/protection"
)

// The reasons of events that more than one role knows.
const (
	// ReasonIgnored names a setting that has no effect.
	ReasonIgnored = "SettingIgnored"
	// ReasonUnhealthy says what is wrong with a volume. It is repeated while that lasts.
	ReasonUnhealthy = "VolumeUnhealthy"
	// ReasonHealthy ends it.
	ReasonHealthy = "VolumeHealthy"
)

// DefaultNamespace is where Berth is installed.
const DefaultNamespace = "berth-system"

// LeaseName names the lease of the controller that leads.
const LeaseName = "berth-controller"

// TopologyValue returns a node's value of TopologyKey: its name, if a label can hold that.
func TopologyValue(node string) string {
	if len(validation.IsValidLabelValue(node)) == 0 {
		return node
	}
	return strings.TrimRight(node[:min(len(node), 40)], ".-") + "-" + volume.Digest(16, node)
}

// OnlyOn returns the affinity for one node.
func OnlyOn(node string) *corev1.VolumeNodeAffinity {
	return objects.OnlyOn(TopologyKey, TopologyValue(node))
}

// Ours reports whether Berth's CSI driver mounts a PV.
func Ours(pv *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == volume.CSIDriver
}

// Ready reports whether a node's Ready condition is true.
func Ready(node *corev1.Node) bool {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}

// Finished is Kubernetes' rule for when a pod no longer needs its volumes.
func Finished(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses} {
		for _, s := range statuses {
			if s.State.Waiting == nil && s.State.Terminated == nil {
				return false
			}
		}
	}
	return pod.DeletionTimestamp != nil
}

// PodRef refers to a pod in an event.
func PodRef(namespace, name, uid string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: types.UID(uid)}
}

// VolumeField is the field path by which an event refers to one of a pod's volumes.
func VolumeField(name string) string { return "spec.volumes{" + name + "}" }
