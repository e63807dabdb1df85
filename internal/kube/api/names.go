package api

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// These are the labels, annotations and finalizers that Berth puts on objects. They are stored, so they never change.
const (
	// TopologyKey is the label by which a volume is tied to a node.
	TopologyKey = "berth.dev/node"
	// NodeKey is the annotation that names a PV's node, if it has one.
	NodeKey = "berth.dev/node"
	// ContentKey is the annotation that holds a PV's volume.Content.
	ContentKey = "berth.dev/content"
	// OptionsKey is the annotation that holds, as JSON, the options that a PV's volume was made with. It is
	// present only if the driver returned further options.
	OptionsKey = "berth.dev/provisioned-with"
	// NodeGoneKey is the annotation that says since when a PV's node is missing.
	NodeGoneKey = "berth.dev/node-gone-since"
	// Finalizer holds a PV until it is reclaimed, and an attachment until it is detached.
	Finalizer = "berth.dev/protection"
)

// DefaultNamespace is where Berth is installed.
const DefaultNamespace = "berth-system"

// LeaseName names the lease of the controller that leads.
const LeaseName = "berth-controller"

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

// Ours reports whether Berth's CSI driver mounts a PV.
func Ours(pv *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == volume.CSIDriver
}
