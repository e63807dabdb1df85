package objects

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// ParseAlphaAffinity reads the annotation [AlphaAffinity], with or without a nodeAffinity key around it.
func ParseAlphaAffinity(text string) (*corev1.VolumeNodeAffinity, error) {
	var parsed struct {
		corev1.NodeAffinity
		Wrapped *corev1.NodeAffinity `json:"nodeAffinity"`
	}
	if err := json.Unmarshal([]byte(text), &parsed); err != nil {
		return nil, fmt.Errorf("not a node affinity: %w", err)
	}
	required := cmp.Or(parsed.Wrapped, &parsed.NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return nil, errors.New("has no requiredDuringSchedulingIgnoredDuringExecution")
	}
	return &corev1.VolumeNodeAffinity{Required: required}, nil
}

// OnlyOn returns the affinity for the nodes that have one value of a label.
func OnlyOn(label, value string) *corev1.VolumeNodeAffinity {
	hasValue := corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{hasValue}}
	return &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
	}
}

// CheckAffinity returns an error that names both sides, unless the node may use the PV.
func CheckAffinity(pv *corev1.PersistentVolume, nodeName string, labels map[string]string) error {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nil
	}
	required := pv.Spec.NodeAffinity.Required
	selector, err := nodeaffinity.NewNodeSelector(required)
	if err != nil {
		return err
	}
	if selector.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: labels}}) {
		return nil
	}
	var wants []string
	has := map[string]bool{}
	for _, term := range required.NodeSelectorTerms {
		var all []string
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			all = append(all, strings.TrimSuffix(fmt.Sprintf("%s %s %v", r.Key, r.Operator, r.Values), " []"))
			if value, ok := labels[r.Key]; ok {
				has[r.Key+"="+value] = true
			} else {
				has["no label "+r.Key] = true
			}
		}
		wants = append(wants, strings.Join(all, " and "))
	}
	return fmt.Errorf("its node affinity needs %s, but node %s has %s (see --node-name and --node-label)",
		strings.Join(wants, ", or "), nodeName, strings.Join(slices.Sorted(maps.Keys(has)), ", "))
}

// AffinityOfTopologies returns a class's allowed topologies as an affinity, or nil if there are none.
func AffinityOfTopologies(topologies []corev1.TopologySelectorTerm) *corev1.VolumeNodeAffinity {
	if len(topologies) == 0 {
		return nil
	}
	required := &corev1.NodeSelector{}
	for _, topology := range topologies {
		var term corev1.NodeSelectorTerm
		for _, e := range topology.MatchLabelExpressions {
			isIn := corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values}
			term.MatchExpressions = append(term.MatchExpressions, isIn)
		}
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, term)
	}
	return &corev1.VolumeNodeAffinity{Required: required}
}
