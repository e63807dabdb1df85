package snapshots

import (
	"context"
	"errors"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
)

// This file lets a deleted content go, and has its snapshots deleted if that is what it asks for.

// isReleased reports whether a content is to go now. The common controller does not always say so, if the user's object
// goes before it has become ready.
func (c *Controller) isReleased(ctx context.Context, o *content) (bool, error) {
	if o.released || !o.deleted {
		return o.released, nil
	}
	c.queue.AddAfter(o.key, lookAgainAfter)
	ref, err := o.getRef(ctx, c.client)
	return apierrors.IsNotFound(err) || err == nil && ref.GetUID() != o.ref.UID, api.IgnoreNotFound(err)
}

func (c *Controller) release(ctx context.Context, o *content) error {
	if !o.hasFinalizer {
		return nil
	}
	// The cache may not show yet that snapshots are being taken, or that the policy has become Retain.
	a, err := api.Fetch(ctx, c.client.Assignments, assignmentName(o.key))
	if err != nil {
		return err
	}
	if current, err := o.isCurrent(ctx, c.client); !current {
		return err
	}
	want, _ := c.taskOnHandles(berthv1.DeleteSnapshot, o, c.toErase(o, a)) // A faulty handle names nothing to erase.
	isMoving := func(member berthv1.SnapshotMember) bool { return c.IsMoving(member.ID) }
	switch {
	case slices.ContainsFunc(want.Snapshots.Members, isMoving):
		err = errors.New("it is being moved to another node")
	case want.Node == "", a != nil && a.Spec.Node != want.Node:
		if a != nil {
			return c.unassign(ctx, a)
		}
		return o.setFinalizer(ctx, c.client, false)
	case a == nil || !equality.Semantic.DeepEqual(a.Spec, want):
		err = c.assign(ctx, o.key, a, want)
	case a.Outcome() == berthv1.Done:
		return o.setFinalizer(ctx, c.client, false)
	default:
		err = c.trouble(a)
	}
	c.queue.AddAfter(o.key, lookAgainAfter)
	if errors.Is(err, errNodeGone) {
		c.events.Eventf(&o.ref, corev1.EventTypeWarning, objects.ReasonSnapshotFailed,
			"its data was not erased, since %v", err)
		return o.setFinalizer(ctx, c.client, false)
	} else if err != nil {
		c.events.Eventf(&o.ref, corev1.EventTypeWarning, objects.ReasonSnapshotFailed, "its deletion waits: %v", err)
	}
	return nil
}

// toErase returns the handles of the snapshots that are to go with a content. Its assignment may be nil.
func (c *Controller) toErase(o *content, a *berthv1.Assignment) (handles []string) {
	switch neverPublished := len(o.handles) == 0; {
	case neverPublished && a != nil: // Whatever the policy, nobody could find these.
		return handlesOf(a)
	case !o.erases:
		return nil
	}
	return slices.DeleteFunc(slices.Clone(o.handles), func(handle string) bool { return c.isNeeded(handle, o) })
}

func handlesOf(a *berthv1.Assignment) (handles []string) {
	for _, member := range a.Spec.Snapshots.Members {
		handles = append(handles, Handle{a.Spec.Node, member.ID}.String())
	}
	return handles
}

// isNeeded reports whether a content that stays has a snapshot's handle. The members of a group that is leaving do not
// count. Leaving may be nil.
func (c *Controller) isNeeded(handle string, leaving *content) bool {
	id := path.Base(handle)
	return slices.ContainsFunc(slices.Concat(c.singles.Find(id), c.groups.Find(id)), func(other *content) bool {
		leavesToo := leaving != nil && leaving.isGroup && !other.isGroup && other.groupHandle == leaving.groupHandle
		isItself := leaving != nil && other.uid == leaving.uid
		return !other.released && !leavesToo && !isItself
	})
}

// cleanUpAfter drops the assignment of a content that has gone, which may be nil. A deletion stays until it is done,
// so that a node that returns leaks nothing, unless a new content has claimed one of its snapshots.
func (c *Controller) cleanUpAfter(ctx context.Context, a *berthv1.Assignment) error {
	if a != nil && a.Spec.Task == berthv1.DeleteSnapshot && a.Outcome() != berthv1.Done &&
		!slices.ContainsFunc(handlesOf(a), func(handle string) bool { return c.isNeeded(handle, nil) }) {
		return nil
	}
	return c.unassign(ctx, a)
}
