package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// This file is the only one that writes an assignment's spec, so that no agent is given more than it understands.

// report returns a node's report, or nil.
func (c *controller) report(node string) *berthv1.Assignment {
	return c.assignments.Get(api.ReportName(node))
}

// assignmentsFor returns those of a PV's assignments that have one of the tasks.
func (c *controller) assignmentsFor(pvName string, tasks ...berthv1.Task) []*berthv1.Assignment {
	hasOtherTask := func(a *berthv1.Assignment) bool { return !slices.Contains(tasks, a.Spec.Task) }
	return slices.DeleteFunc(c.assignments.Find(pvName), hasOtherTask)
}

// assign creates an assignment, unless it exists. It fails if the node's agent lacks a feature for it.
func (c *controller) assign(ctx context.Context, a *berthv1.Assignment) error {
	_, err := c.client.Assign(ctx, c.report(a.Spec.Node), a)
	return api.IgnoreExists(err)
}

// reassign changes an assignment's spec. It fails if the node's agent lacks a feature for the change.
func (c *controller) reassign(ctx context.Context, a *berthv1.Assignment, change func(*berthv1.Spec)) error {
	_, err := c.client.Reassign(ctx, c.report(a.Spec.Node), a, change)
	return err
}

// unassign deletes assignments. An agent that is at work on one stops.
func (c *controller) unassign(ctx context.Context, assignments ...*berthv1.Assignment) error {
	var errs []error
	for _, a := range assignments {
		errs = append(errs, api.Remove(ctx, c.client.Assignments, a))
	}
	return errors.Join(errs...)
}

// shouldReassign reports whether an assignment is stuck on a node that is not Ready, while any other node could do it.
func (c *controller) shouldReassign(a *berthv1.Assignment) bool {
	return a.Spec.Volume.Shared && !c.ready(a.Spec.Node)
}
