package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// verifyInterval is how often the driver is asked whether a volume is still attached.
const verifyInterval = time.Minute

// syncAttachment takes the step that an attachment's assignment asks for. The caller holds the volume's PVLock, which
// WhileInUse and WhenSafeToUnmount take too. A failed step is repeated only when the controller asks again, unless it
// is one that the agent retries by itself.
func (a *agent) syncAttachment(ctx context.Context, assignment *berthv1.Assignment) error {
	v := assignment.Spec.Volume
	if assignment.Spec.Task == berthv1.Attach {
		a.tasks.AddAfter(assignment.Name, verifyInterval)
	}
	var finished bool
	assignment, err := a.updateStatus(ctx, assignment, func(now *berthv1.Assignment) error {
		if now.Spec.CheckUnderstood() != nil { // The change to the spec queues it again, to be refused.
			return errSuperseded
		}
		outcome := now.Outcome()
		finished = outcome == berthv1.Done || outcome == berthv1.Failed && !retriedByAgent(now.Spec.Task)
		if !finished {
			now.Status.ObservedGeneration, now.Status.Result = now.Generation, berthv1.Working
			now.Status.InUse = now.Status.InUse || now.Spec.Task == berthv1.Attach
		}
		return nil
	})
	if err != nil {
		return err
	} else if finished {
		return a.verifyAttachment(ctx, assignment)
	}
	var device string
	var failure error
	switch assignment.Spec.Task { //nolint:exhaustive // Withdraw needs only the answer
	case berthv1.Attach:
		content := v.Content
		if assignment.Status.Used {
			content = volume.ContentUsed
		}
		opts := node.AttachOptions{Content: content, GrownTo: v.GrowTo}
		device, failure = a.m.Attach(ctx, api.SpecFromV1(v.VolumeSpec), opts)
	case berthv1.Detach:
		if failure = a.m.Reconcile(ctx, v.ID, node.ReconcileOptions{StaleOwner: volume.OwnerCSI}); failure == nil {
			failure = a.m.Detach(ctx, api.SpecFromV1(v.VolumeSpec))
		}
	case berthv1.Revoke:
		failure = a.m.Forget(ctx, v.ID, node.DropMounts)
	case berthv1.Disown:
		failure = a.m.Forget(ctx, v.ID, node.LeaveAttached)
	}
	err = a.storeResult(ctx, assignment, failure, func(s *berthv1.Status) {
		s.Device, s.InUse = device, a.mayBeInUse(v.ID)
	})
	if err == nil && retriedByAgent(assignment.Spec.Task) {
		return failure
	}
	return err
}

// retriedByAgent reports whether the agent repeats a failed task without being asked again.
func retriedByAgent(task berthv1.Task) bool { return task == berthv1.Revoke || task == berthv1.Disown }

// verifyAttachment compares the status of a finished step with what the kernel and the driver say now. They can differ:
// a reboot, for example, ends a use without any call from kubelet.
func (a *agent) verifyAttachment(ctx context.Context, assignment *berthv1.Assignment) error {
	id := assignment.Spec.Volume.ID
	if assignment.Spec.Task == berthv1.Attach && assignment.Outcome() == berthv1.Done {
		if attached, err := a.m.Attached(ctx, id); err != nil {
			slog.Warn("cannot verify an attachment", "volume", id, "error", err)
		} else if !attached {
			lost := errors.New("the driver says that it is no longer attached")
			return a.storeResult(ctx, assignment, lost, func(s *berthv1.Status) { s.InUse = a.mayBeInUse(id) })
		}
	}
	return a.clearInUse(ctx, assignment)
}

// mayBeInUse reports whether the volume is mounted or being worked on here, or its record cannot be read.
func (a *agent) mayBeInUse(id volume.ID) bool {
	record, err := a.m.Store.Volume(id)
	if err != nil {
		return !errors.Is(err, volume.ErrNotFound)
	}
	return a.m.Inspect.Busy(id) || a.m.Inspect.Mounted(record)
}

// clearInUse clears the status field InUse if the volume is no longer in use. Otherwise, and after an error, it queues
// the assignment again, so the caller need not retry.
func (a *agent) clearInUse(ctx context.Context, assignment *berthv1.Assignment) error {
	if !assignment.Status.InUse {
		return nil
	}
	if a.mayBeInUse(assignment.Spec.Volume.ID) {
		a.tasks.AddAfter(assignment.Name, verifyInterval)
		return nil
	}
	_, err := a.updateStatus(ctx, assignment, func(now *berthv1.Assignment) error {
		now.Status.InUse = false
		return nil
	})
	if err != nil {
		a.tasks.AddRateLimited(assignment.Name)
	}
	return err
}

func (a *agent) halt(id volume.ID) {
	if err := a.m.Halt(id); err != nil {
		slog.Error("cannot halt a volume that was taken from this node", "volume", id, "error", err)
	}
}

// attachmentName returns the name of the assignment that attaches a volume to this node.
func (a *agent) attachmentName(id volume.ID) string {
	return api.AssignmentName(berthv1.Attach, id, a.m.Config.NodeName)
}
