package controller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// This file is the only one that writes an assignment's spec, so that no agent is given more than it understands.

// report returns a node's report, or nil.
func (c *controller) report(node string) *berthv1.Assignment {
	return c.assignments.Get(api.ReportName(node))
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

// explainMissingFeature turns the error of an agent that lacks a feature into an event on the claim or the PV that
// waits, and has the volume looked at again. It returns any other error as it is.
func (c *controller) explainMissingFeature(err error, pvName string, about runtime.Object, reason string) error {
	if !errors.Is(err, berthv1.ErrMissingFeature) {
		return err
	}
	c.warn(about, reason, "%v", err)
	c.volumeQueue.AddAfter(pvName, patience)
	return nil
}
