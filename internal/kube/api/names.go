package api

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// These are the label and the finalizer that Berth puts on objects. They are stored, so they never change.
const (
	// TopologyKey is the label by which a volume is tied to a node.
	TopologyKey = "berth.dev/node"
	// Finalizer holds a PV until it is reclaimed, and an attachment until it is detached.
	Finalizer = "berth.dev/protection"
)

// DefaultNamespace is where Berth is installed.
const DefaultNamespace = "berth-system"

// LeaseName names the lease of the controller that leads.
const LeaseName = "berth-controller"

// IsAgent reports whether a pod of Berth's namespace is that of an agent, by the labels that the chart gives it.
func IsAgent(pod *corev1.Pod) bool {
	return pod.Labels["app.kubernetes.io/name"] == "berth" && pod.Labels["app.kubernetes.io/component"] == "node"
}

// TopologyValue returns a node's value of TopologyKey. That is its name, shortened if a label cannot hold it.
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

// PlaceOn marks an adopted PV as one whose data is on a node.
func PlaceOn(pv *corev1.PersistentVolume, node string) {
	pv.Finalizers, pv.Spec.NodeAffinity, pv.Annotations[objects.NodeKey] = []string{Finalizer}, OnlyOn(node), node
}

// MoveNamePrefix returns the start of the name of a VolumeMove that has a purpose, and is about an object.
func MoveNamePrefix(purpose, object string) string {
	return purpose + "-" + strings.TrimRight(object[:min(len(object), 40)], ".-") + "-"
}
