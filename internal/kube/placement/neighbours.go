package placement

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/resource"
)

// This file judges a node by the other pods. A move needs that, since it must choose a node before the scheduler has a
// pod to place. Topology spread, and terms that select namespaces by their labels, are left to the scheduler.

// A Neighbour is what matters of a pod that has a node.
type Neighbour struct {
	Namespace, Name, Node string
	labels                labels.Set
	requests              corev1.ResourceList
	ports                 []corev1.ContainerPort
	repels                []corev1.PodAffinityTerm
}

// NeighbourOf returns what matters of a pod.
func NeighbourOf(pod *corev1.Pod) Neighbour {
	n := Neighbour{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, labels: pod.Labels}
	n.requests = resource.PodRequests(pod, resource.PodResourcesOptions{})
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				n.ports = append(n.ports, port)
			}
		}
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		n.repels = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return n
}

// Neighbours are the pods of a cluster that have nodes, without those that are to be placed.
type Neighbours struct {
	Pods []Neighbour
	// Node returns a node, or nil.
	Node func(name string) *corev1.Node
}

// CheckRoom fails if the other pods keep some pods from running together on a node.
func (all Neighbours) CheckRoom(pods []*corev1.Pod, node *corev1.Node) error {
	all.Pods = slices.Clone(all.Pods)
	for _, pod := range pods {
		if shortage := LackOfResources(pod, node, all.Pods); shortage != "" {
			return fmt.Errorf("node %s %s", node.Name, shortage)
		}
		placed := NeighbourOf(pod)
		placed.Node = node.Name
		if err := all.checkRepelled(placed, node); err != nil {
			return err
		}
		all.Pods = append(all.Pods, placed)
	}
	for _, pod := range pods { // They may attract one another.
		if err := all.checkAttracted(pod, node); err != nil {
			return err
		}
	}
	return nil
}

// LackOfResources says which of a pod's requests a node has too little left for, or returns "". The sentence begins
// after the node's name.
func LackOfResources(pod *corev1.Pod, node *corev1.Node, others []Neighbour) string {
	others = slices.DeleteFunc(slices.Clone(others), func(n Neighbour) bool { return n.Node != node.Name })
	if most := node.Status.Allocatable.Pods(); !most.IsZero() && int64(len(others)) >= most.Value() {
		return fmt.Sprintf("is full: it has all of the %s pods that it allows; move others off it", most)
	}
	wanted := resource.PodRequests(pod, resource.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		left, want := node.Status.Allocatable[name].DeepCopy(), wanted[name]
		if left.Cmp(want) < 0 {
			return fmt.Sprintf("is too small: it offers %s of %s in all, and the pod requests %s; request less",
				&left, name, &want)
		}
		for _, other := range others {
			left.Sub(other.requests[name])
		}
		if !want.IsZero() && left.Cmp(want) < 0 {
			return fmt.Sprintf("is full: it has %s of %s left, and the pod requests %s; move other pods "+
				"off it, request less, or give the pod a higher priority", &left, name, &want)
		}
	}
	return ""
}

func (all Neighbours) checkRepelled(pod Neighbour, node *corev1.Node) error {
	for _, other := range all.Pods {
		repels := func(owner, subject Neighbour) bool {
			return slices.ContainsFunc(owner.repels, func(term corev1.PodAffinityTerm) bool {
				return all.isNear(other, node, term) && selects(term, owner.Namespace, subject)
			})
		}
		if repels(pod, other) || repels(other, pod) {
			return fmt.Errorf("pod %s may not run on node %s, because of an anti-affinity with another pod",
				pod.Name, node.Name)
		}
		for _, port := range pod.ports {
			if other.Node == node.Name && slices.ContainsFunc(other.ports, func(taken corev1.ContainerPort) bool {
				sameAddress := taken.HostIP == port.HostIP || taken.HostIP == "" || port.HostIP == ""
				return taken.HostPort == port.HostPort && taken.Protocol == port.Protocol && sameAddress
			}) {
				return fmt.Errorf("on node %s, another pod has the port %d", node.Name, port.HostPort)
			}
		}
	}
	return nil
}

func (all Neighbours) checkAttracted(pod *corev1.Pod, node *corev1.Node) error {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return nil
	}
	for _, term := range pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		var anywhere, near bool
		for _, other := range all.Pods {
			if isItself := other.Namespace == pod.Namespace && other.Name == pod.Name; !isItself &&
				selects(term, pod.Namespace, other) {
				anywhere, near = true, near || all.isNear(other, node, term)
			}
		}
		isFirstOfItsKind := !anywhere && selects(term, pod.Namespace, NeighbourOf(pod))
		if !near && !isFirstOfItsKind && !selectsNamespacesByLabel(term) {
			return fmt.Errorf("node %s is not near a pod that the affinity of pod %s asks for", node.Name, pod.Name)
		}
	}
	return nil
}

// isNear reports whether a pod is in the same domain of a term's topology as a node.
func (all Neighbours) isNear(pod Neighbour, node *corev1.Node, term corev1.PodAffinityTerm) bool {
	domain, hasDomain := node.Labels[term.TopologyKey]
	its := all.Node(pod.Node)
	return hasDomain && its != nil && its.Labels[term.TopologyKey] == domain
}

func selectsNamespacesByLabel(term corev1.PodAffinityTerm) bool {
	s := term.NamespaceSelector
	return s != nil && len(s.MatchLabels)+len(s.MatchExpressions) > 0
}

// selects reports whether a term of a pod in some namespace is known to select another pod.
func selects(term corev1.PodAffinityTerm, namespace string, pod Neighbour) bool {
	inOwn := term.NamespaceSelector == nil && len(term.Namespaces) == 0 && pod.Namespace == namespace
	inAny := term.NamespaceSelector != nil && !selectsNamespacesByLabel(term)
	if !inOwn && !inAny && !slices.Contains(term.Namespaces, pod.Namespace) {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	return err == nil && selector.Matches(pod.labels)
}
