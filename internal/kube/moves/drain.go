package moves

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes a move for each pod of a cordoned node whose volumes follow it on a drain.

func pickAnnotation(claim *corev1.PersistentVolumeClaim) *string {
	if value, given := claim.Annotations[objects.MoveOnDrainKey]; given {
		return &value
	}
	return nil
}

func (c *Controller) queueDrains() {
	for _, node := range c.Nodes.All() {
		if node.Spec.Unschedulable {
			c.drains.Add(node.Name)
		}
	}
}

// followsDrain reports whether a bound PV's claim or its class asks for that. It says so if that cannot be read.
func (c *Controller) followsDrain(pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	follows, err := policy.MovesOnDrain(
		c.annotated.Get(ref.Namespace+"/"+ref.Name),
		c.Classes.Get(pv.Spec.StorageClassName),
	)
	if err != nil {
		c.events.Event(ref, corev1.EventTypeWarning, objects.ReasonMoveHeldUp, err.Error())
	}
	return follows
}

func (c *Controller) syncDrain(ctx context.Context, name string) error {
	if node := c.Nodes.Get(name); node == nil || !node.Spec.Unschedulable {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var errs []error
	for _, pv := range c.PVs.Find(name) {
		if pv.Status.Phase == corev1.VolumeBound && objects.WasBound(pv) && c.followsDrain(pv) && !c.hasMove(pv) {
			errs = append(errs, c.moveOnDrain(ctx, pv.Spec.ClaimRef, name))
		}
	}
	return errors.Join(errs...)
}

func (c *Controller) hasMove(pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	return slices.ContainsFunc(c.moves.Find(byClaim(ref.Namespace, ref.Name)), func(m *berthv1.VolumeMove) bool {
		return !m.Status.Phase.Ended()
	})
}

func (c *Controller) moveOnDrain(ctx context.Context, claim *corev1.ObjectReference, node string) error {
	load, err := c.cargoOfClaim(ctx, claim.Namespace, claim.Name)
	if errors.Is(err, volume.ErrRefused) {
		c.events.Eventf(claim, corev1.EventTypeWarning, objects.ReasonMoveHeldUp, "it does not follow a drain: %v", err)
		return nil
	} else if err != nil || load.source != node || len(load.pods) == 0 || slices.ContainsFunc(load.pvs, c.hasMove) {
		return err
	}
	var uids []string
	for i, pv := range load.pvs {
		if uids = append(uids, string(pv.UID)); !c.followsDrain(pv) {
			c.events.Eventf(claim, corev1.EventTypeWarning, objects.ReasonMoveHeldUp,
				"it does not follow a drain, since its pod also has claim %s, which does not ask for that; "+
					"give that one the annotation %s=true", load.claims[i].Name, objects.MoveOnDrainKey)
			return nil
		}
	}
	// Each claim of the pod comes to the same name, and a PV gets a new UID with each move.
	first := slices.Min(load.claimNames())
	m := &berthv1.VolumeMove{Spec: berthv1.MoveSpec{Claim: first, OnDrain: true}}
	m.Name = api.MoveNamePrefix("drain", first) + volume.Digest(8, slices.Min(uids))
	moves := c.client.Moves(claim.Namespace)
	if ended := c.moves.Get(claim.Namespace + "/" + m.Name); ended != nil && ended.Status.Phase.Ended() {
		return c.withdraw(ctx, ended, "its pod still waits for a move") // Its going queues the node again.
	}
	_, err = moves.Create(ctx, m, metav1.CreateOptions{})
	if err == nil {
		slog.Info("making a move", "move", claim.Namespace+"/"+m.Name, "reason", "node "+node+" is cordoned")
	}
	return api.IgnoreExists(err)
}

// isUncordoned asks the API server before it says so, since an evacuation makes its moves just after it has cordoned.
func (c *Controller) isUncordoned(ctx context.Context, name string) bool {
	if cached := c.Nodes.Get(name); cached == nil || cached.Spec.Unschedulable {
		return false
	}
	nodes, err := c.client.Core.Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	return err == nil && len(nodes.Items) == 1 && !nodes.Items[0].Spec.Unschedulable
}

// whyUnwanted says why a move that was made for a drain or an evacuation is no longer wanted. It returns "" if it is,
// or is another move.
func (c *Controller) whyUnwanted(
	ctx context.Context, m *berthv1.VolumeMove, source string, pvs []*corev1.PersistentVolume,
) string {
	if hasSwitched(m) {
		return ""
	} else if m.Spec.WhileCordoned && c.isUncordoned(ctx, m.Spec.From) {
		return "node " + m.Spec.From + " is not cordoned"
	} else if !m.Spec.OnDrain {
		return ""
	} else if node := c.Nodes.Get(source); node != nil && !node.Spec.Unschedulable {
		return "node " + source + " is not cordoned"
	}
	for _, pv := range pvs {
		if pv != nil && objects.WasBound(pv) && !c.followsDrain(pv) {
			return "claim " + pv.Spec.ClaimRef.Name + " does not ask to follow a drain"
		}
	}
	return ""
}

// asking returns the moves that users have made for the claims of a drain's transfer, and that wait for it.
func (c *Controller) asking(t *transfer) (moves []*berthv1.VolumeMove) {
	for _, claim := range t.claims() {
		moves = append(moves, c.moves.Find(byClaim(t.For.Namespace, claim))...)
	}
	return slices.DeleteFunc(moves, func(m *berthv1.VolumeMove) bool {
		return m.Spec.OnDrain || m.DeletionTimestamp != nil || m.Status.Phase != berthv1.MovePending
	})
}

// isAskedFor reports whether a drain's transfer does what such a move asks. It then stops the pods itself, so that its
// copy is not wasted.
func (c *Controller) isAskedFor(t *transfer) bool {
	return len(c.asking(t)) > 0 && !c.isAskedElsewhere(t)
}

// isAskedElsewhere reports whether such a move names another node, so that the drain's transfer must make way.
func (c *Controller) isAskedElsewhere(t *transfer) bool {
	return slices.ContainsFunc(c.asking(t), func(m *berthv1.VolumeMove) bool {
		return m.Spec.To != "" && m.Spec.To != t.Target && m.Spec.To != t.Source
	})
}
