package kubetest

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/testenv"
)

// ExpectTasks stops the test unless the assignments other than reports are exactly those wanted. Each is written
// like "Provision on node1", in alphabetical order.
func (c *Cluster) ExpectTasks(want ...string) {
	c.T.Helper()
	var got []string
	for _, a := range c.tasks() {
		got = append(got, summary(&a))
	}
	slices.Sort(got)
	Equal(c.T, "the assignments", got, want)
}

// Task returns the assignment that ExpectTasks knows by this summary.
func (c *Cluster) Task(want string) *berthv1.Assignment {
	c.T.Helper()
	for _, a := range c.tasks() {
		if summary(&a) == want {
			return &a
		}
	}
	c.ExpectTasks(want) // fails, and shows what there is
	return nil
}

// Answer plays an agent that gives an assignment this status, in answer to its present spec.
func (c *Cluster) Answer(name string, status berthv1.Status) {
	c.T.Helper()
	Edit(c, c.Assignments, name, func(a *berthv1.Assignment) {
		a.Status = status
		a.Status.ObservedGeneration = a.Generation
	}, "status")
}

func (c *Cluster) tasks() []berthv1.Assignment {
	list, err := c.Assignments.List(c.T.Context(), metav1.ListOptions{FieldSelector: "spec.task!=Report"})
	testenv.Must(c.T, err)
	return list.Items
}

func summary(a *berthv1.Assignment) string { return string(a.Spec.Task) + " on " + a.Spec.Node }
