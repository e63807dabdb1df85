package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file implements csi.Cluster, through which the CSI server keeps kubelet's mounts and unmounts in step with the
// controller.

// AwaitAttached implements csi.Cluster. It waits until the context ends, which is just before kubelet's deadline,
// because an early error would only increase kubelet's backoff.
func (a *agent) AwaitAttached(ctx context.Context, id volume.ID) error {
	for {
		a.mu.Lock()
		changed := a.changed
		a.mu.Unlock()
		assignment := a.assignments.Get(a.attachmentName(id))
		if assignment.Attached() {
			return nil
		}
		select {
		case <-changed:
			continue
		case <-ctx.Done():
		}
		why := "the controller has not given it to this node; the pod's FailedAttachVolume event says why, " +
			"and without one, see whether berth-controller runs"
		if assignment != nil && assignment.Spec.Task == berthv1.Attach {
			why = cmp.Or(assignment.Status.Message, "its driver is attaching it")
		}
		return volume.Errorf(volume.ErrRefused, "volume %s is not attached yet: %s", id, why)
	}
}

// WhileInUse implements csi.Cluster.
func (a *agent) WhileInUse(ctx context.Context, requested volume.Spec, publish func(volume.Spec) error) error {
	id := requested.ID
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(id))
	if err != nil {
		return err
	}
	defer held.Release()
	assignment := a.assignments.Get(a.attachmentName(id))
	assignment, err = a.updateIfAttached(ctx, id, assignment, func(s *berthv1.Status) { s.InUse = true })
	if err != nil {
		return err
	}
	spec := api.SpecFromV1(assignment.Spec.Volume.VolumeSpec)
	spec.MountOptions = requested.MountOptions
	if err := publish(spec); err != nil {
		_ = a.clearInUse(ctx, assignment) // It queues its own retry.
		return err
	}
	if !assignment.Status.Used {
		_, err = a.updateIfAttached(ctx, id, assignment, func(s *berthv1.Status) { s.Used = true })
	}
	return err
}

// updateIfAttached changes the status of an attachment. It fails unless the controller still wants the volume attached
// here at the moment of the write. The assignment may be nil.
func (a *agent) updateIfAttached(
	ctx context.Context,
	id volume.ID,
	assignment *berthv1.Assignment,
	change func(*berthv1.Status),
) (*berthv1.Assignment, error) {
	withdrawn := volume.Errorf(volume.ErrRefused, "volume %s has just been withdrawn from this node", id)
	if assignment == nil {
		return nil, withdrawn
	}
	assignment, err := a.updateStatus(ctx, assignment, func(now *berthv1.Assignment) error {
		change(&now.Status)
		if now.Spec.Task != berthv1.Attach {
			return errSuperseded
		}
		if err := now.Spec.CheckUnderstood(); err != nil {
			return volume.Errorf(volume.ErrRefused, "volume %s cannot be used: %w", id, err)
		}
		return nil
	})
	switch {
	case errors.Is(err, errSuperseded):
		return nil, withdrawn
	case errors.Is(err, volume.ErrRefused):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("the use of volume %s must be stored in the API server first: %w", id, err)
	}
	return assignment, nil
}

// WhenSafeToUnmount implements csi.Cluster.
func (a *agent) WhenSafeToUnmount(ctx context.Context, id volume.ID, unmount func() error) error {
	record, err := a.m.Store.Volume(id)
	if err != nil && !errors.Is(err, volume.ErrNotFound) {
		return err // It may be an attached volume that has been taken from this node.
	}
	if attachable := err == nil && record.Plan.Attach; !attachable {
		if err := unmount(); err != nil {
			return err
		}
		return a.m.Forget(ctx, id, node.IfRemote)
	}
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(id))
	if err != nil {
		return err
	}
	defer held.Release()
	// An unmount writes cached data to the disk, so ask the API server whether the disk is still this node's. The watch
	// cache may be stale.
	fetchCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	assignment, err := api.Fetch(fetchCtx, a.client.Assignments, a.attachmentName(id))
	switch {
	case err != nil:
		return fmt.Errorf("volume %s is not unmounted until the API server says that it is still this node's: %w",
			id, err)
	case assignment == nil:
		return unmount()
	case assignment.Spec.Task == berthv1.Revoke:
		return a.m.Forget(ctx, id, node.DropMounts)
	}
	err = unmount()
	_ = a.clearInUse(ctx, assignment) // It queues its own retry.
	return err
}

// FSGroupOnRootMismatch implements csi.Cluster. It is false if the pod cannot be read, so that all files are checked.
func (a *agent) FSGroupOnRootMismatch(ctx context.Context, p volume.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	pod, err := api.Fetch(ctx, a.client.Core.Pods(p.Namespace), p.Name)
	if err != nil {
		slog.Warn("cannot read a pod's fsGroupChangePolicy, so all files are checked", "pod", p, "error", err)
	}
	return pod != nil && objects.UseFor(pod).FSGroupOnRootMismatch
}

// Warn implements csi.Cluster.
func (a *agent) Warn(p volume.Pod, reason, message string) {
	a.events.Event(api.PodRef(p.Namespace, p.Name, p.UID), corev1.EventTypeWarning, reason, message)
}

// VolumeChanged implements csi.Cluster. It queues the work that may have been waiting: a mount may have finished a
// growth, an unmount may let a deletion or a move go on, and either may have ended a fault.
func (a *agent) VolumeChanged(id volume.ID) {
	a.reviewWatch(id)
	a.queueSealOf(id)
	_, limited := a.wantedLimits(id) // It may have just come on record, and so not have its limits yet.
	if _, faulty := a.health.faulty()[id]; faulty || limited {
		a.health.queue.Add(id)
	}
	for _, task := range []berthv1.Task{berthv1.Grow, berthv1.Delete} {
		if name := api.AssignmentName(task, id, a.m.Config.NodeName); a.assignments.Get(name) != nil {
			a.tasks.Add(name)
		}
	}
}
