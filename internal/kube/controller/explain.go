package controller

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
)

// This file raises the events that say what a claim or a PV waits for.

const (
	// patience is how long an agent may be silent before that is worth an event.
	patience = 15 * time.Second
	// repeatEventAfter is when an event about a lasting trouble is raised again, before Kubernetes lets it expire.
	repeatEventAfter = 10 * time.Minute
)

func (c *controller) warn(about runtime.Object, reason, format string, args ...any) {
	c.events.Eventf(about, corev1.EventTypeWarning, reason, format, args...)
}

// explain raises an event if an assignment has failed, or has waited for long.
func (c *controller) explain(a *berthv1.Assignment, about runtime.Object, reason string) {
	c.volumeQueue.AddAfter(a.Spec.Volume.PV, repeatEventAfter)
	if early := time.Until(a.CreationTimestamp.Add(patience)); early > 0 && a.Status.Message == "" {
		c.volumeQueue.AddAfter(a.Spec.Volume.PV, early)
		return
	}
	switch node := c.nodes.Get(a.Spec.Node); {
	case node == nil:
		c.warn(about, reason, "it waits for node %s, which no longer exists; "+
			"bring that node back, or delete the PV to give up on it", a.Spec.Node)
	case !api.Ready(node):
		c.warn(about, reason, "it waits for node %s, which is not Ready", a.Spec.Node)
	case a.Outcome() == berthv1.Working:
		c.events.Event(about, corev1.EventTypeNormal, objects.ReasonWorking, a.Describe())
	default:
		c.warn(about, reason, "%s", a.Describe())
	}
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
