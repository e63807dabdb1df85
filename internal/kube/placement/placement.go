// Package placement finds the nodes on which all of a pod's new volumes fit together, and on which the pod may run.
//
// It does not know all of the scheduler's rules, so a node that it returns is a candidate that the scheduler must still
// accept. It does no I/O.
package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/volume"
)

// A Request is a pod with the volumes that are to be made for it.
type Request struct {
	Pod *corev1.Pod
	// Volumes must all be made on the pod's node.
	Volumes []volume.Spec
	// Ties limit the nodes further.
	Ties []Tie
	// Check, if set, fails for further nodes.
	Check func(*corev1.Node) error
}

// A Tie is the affinity of a PV that the pod has already, or the topology of a new volume's class.
type Tie struct {
	// Owner names the PV or the class, for a message.
	Owner    string
	Affinity *corev1.VolumeNodeAffinity
}

// A Node is a node with its storage.
type Node struct {
	Object *corev1.Node
	Storage
}

// Candidates returns the names of the nodes that can serve the request, those with most free space first. If there is
// none, the error says why.
func (r Request) Candidates(nodes []Node) ([]string, error) {
	var fit []Node
	var full, barred []string
	for _, node := range nodes {
		err := r.CheckMayRun(node.Object)
		if err == nil && r.Check != nil {
			err = r.Check(node.Object)
		}
		if err != nil {
			barred = append(barred, err.Error())
		} else if err := node.CheckFit(r.Volumes); err != nil {
			full = append(full, err.Error())
		} else {
			fit = append(fit, node)
		}
	}
	if len(fit) == 0 {
		return nil, summarize(slices.Concat(full, barred))
	}
	slices.SortFunc(fit, func(a, b Node) int {
		return cmp.Or(cmp.Compare(b.freeFor(r.Volumes), a.freeFor(r.Volumes)), cmp.Compare(a.Node, b.Node))
	})
	names := make([]string, len(fit))
	for i, node := range fit {
		names[i] = node.Node
	}
	return names, nil
}

// summarize joins the first few of the nodes' reasons, so that the result fits in an event.
func summarize(reasons []string) error {
	const most = 3
	if len(reasons) > most {
		reasons = append(reasons[:most], fmt.Sprintf("%d more cannot serve it either", len(reasons)-most))
	}
	return errors.New(cmp.Or(strings.Join(reasons, "; "), "there is no node"))
}

// CheckMayRun fails if the scheduler would certainly keep the pod from a node.
func (r Request) CheckMayRun(node *corev1.Node) error {
	if err := r.CheckTies(node); err != nil {
		return err
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(r.Pod).Match(node) // A faulty term matches nothing.
	if !matches {
		return fmt.Errorf("node %s does not match the pod's nodeSelector or node affinity", node.Name)
	}
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	switch {
	case !api.Ready(node):
		return fmt.Errorf("node %s is not Ready", node.Name)
	case node.Spec.Unschedulable && r.isRepelledBy(cordon):
		return fmt.Errorf("node %s %w", node.Name, ErrCordoned)
	}
	if i := slices.IndexFunc(node.Spec.Taints, r.isRepelledBy); i >= 0 {
		return fmt.Errorf("node %s has the taint %s, which the pod does not tolerate",
			node.Name, node.Spec.Taints[i].ToString())
	}
	return nil
}

// ErrCordoned is the kind of error for a node that takes no new pods.
var ErrCordoned = errors.New("is cordoned")

// CheckTies fails if one of the pod's volumes could not be used on a node.
func (r Request) CheckTies(node *corev1.Node) error {
	for _, tie := range r.Ties {
		if !api.Allows(tie.Affinity, node) {
			return fmt.Errorf("%s does not allow node %s", tie.Owner, node.Name)
		}
	}
	return nil
}

func (r Request) isRepelledBy(taint corev1.Taint) bool {
	const withComparisons = true // A cluster that does not know the operators Gt and Lt admits no pod that has them.
	return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
		!scheduling.TolerationsTolerateTaint(klog.Background(), r.Pod.Spec.Tolerations, &taint, withComparisons)
}
