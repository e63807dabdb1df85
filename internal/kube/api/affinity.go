package api

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/berth-storage/berth/internal/objects"
)

// Allows reports whether an affinity, which may be nil, matches a node as it is labelled now.
func Allows(affinity *corev1.VolumeNodeAffinity, node *corev1.Node) bool {
	if affinity == nil || affinity.Required == nil {
		return true
	}
	// A faulty term matches nothing.
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(affinity.Required).Match(node)
	return matches
}

// Admits reports whether a PV's affinity matches a node once the node has its usual labels. A new Node lacks
// TopologyKey until its agent has registered. The node is nil if it does not exist.
func Admits(pv *corev1.PersistentVolume, name string, node *corev1.Node) bool {
	labels := map[string]string{TopologyKey: TopologyValue(name), corev1.LabelHostname: name}
	if node != nil {
		maps.Copy(labels, node.Labels)
	}
	return Allows(pv.Spec.NodeAffinity, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
}

// CheckNode fails if a PV's annotation NodeKey and its affinity disagree about where its data is. That happens if
// the data was moved and only one of them was rewritten. Pods follow the affinity, so
// the annotation alone must not decide about data.
//
// Annotated is the node that the annotation names, or nil if that does not exist. Only in that case is all called
// for the list of nodes.
func CheckNode(pv *corev1.PersistentVolume, annotated *corev1.Node, all func() []*corev1.Node) error {
	const advice = "correct the annotation, or the affinity by writing the PV again"
	name := pv.Annotations[objects.NodeKey]
	switch {
	case name == "":
		return nil
	case !Admits(pv, name, annotated):
		return fmt.Errorf("the annotation %s of PersistentVolume %s names node %s, "+
			"which its node affinity does not allow; %s", objects.NodeKey, pv.Name, name, advice)
	case annotated != nil:
		return nil
	}
	for _, node := range all() {
		if Admits(pv, node.Name, node) {
			return fmt.Errorf("the annotation %s of PersistentVolume %s names node %s, which does not exist, "+
				"but its node affinity allows node %s; %s", objects.NodeKey, pv.Name, name, node.Name, advice)
		}
	}
	return nil
}
