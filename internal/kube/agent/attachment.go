package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// verifyEvery is how often the driver is asked whether an attachment stands.
const verifyEvery = time.Minute

// attachment takes the step that an attachment's record asks for. The caller has
// the lock that Use and Leave take too. The controller decides on retries.
func (a *agent) attachment(ctx context.Context, job *berthv1.Assignment) error {
	v := job.Spec.Volume
	if job.Spec.Task == berthv1.Attach {
		a.tasks.AddAfter(job.Name, verifyEvery)
	}
	var settled bool
	job, err := a.edit(ctx, job, func(now *berthv1.Assignment) error {
		if now.Spec.CheckUnderstood() != nil { // The change to the spec queues it again, to be refused.
			return errOver
		}
		outcome := now.Outcome()
		settled = outcome == berthv1.Done ||
			outcome == berthv1.Failed && now.Spec.Task != berthv1.Revoke && now.Spec.Task != berthv1.Disown
		if !settled {
			now.Status.ObservedGeneration, now.Status.Result = now.Generation, berthv1.Working
			now.Status.InUse = now.Status.InUse || now.Spec.Task == berthv1.Attach
		}
		return nil
	})
	if err != nil {
		return err
	} else if settled {
		return a.review(ctx, job)
	}
	var device string
	var failure error
	switch job.Spec.Task { //nolint:exhaustive // Withdraw needs only the answer
	case berthv1.Attach:
		content := v.Content
		if job.Status.Used {
			content = volume.ContentUsed
		}
		device, failure = a.m.Attach(ctx, api.SpecFromV1(v.VolumeSpec), node.AttachOptions{Content: content, GrownTo: v.GrowTo})
	case berthv1.Detach:
		if failure = a.m.Reconcile(ctx, v.ID, node.ReconcileOptions{StaleOwner: volume.OwnerCSI}); failure == nil {
			failure = a.m.Detach(ctx, api.SpecFromV1(v.VolumeSpec))
		}
	case berthv1.Revoke:
		failure = a.m.Forget(ctx, v.ID, node.DropMounts)
	case berthv1.Disown:
		failure = a.m.Forget(ctx, v.ID, node.LeaveAttached)
	}
	err = a.answer(ctx, job, failure, func(s *berthv1.Status) { s.Device, s.InUse = device, a.mounted(v.ID) })
	if task := job.Spec.Task; task == berthv1.Revoke || task == berthv1.Disown {
		return cmp.Or(err, failure)
	}
	return err
}

// review compares a settled record with the kernel and the driver. A reboot, for
// one, ends a use without a word.
func (a *agent) review(ctx context.Context, job *berthv1.Assignment) error {
	id := job.Spec.Volume.ID
	if job.Spec.Task == berthv1.Attach && job.Outcome() == berthv1.Done {
		if attached, err := a.m.Attached(ctx, id); err != nil {
			slog.Warn("cannot verify an attachment", "volume", id, "error", err)
		} else if !attached {
			return a.answer(
				ctx,
				job,
				errors.New("the driver says that it is no longer attached"),
				func(s *berthv1.Status) { s.InUse = a.mounted(id) },
			)
		}
	}
	return a.endUse(ctx, job)
}

// mounted is whether the volume is in use here. When in doubt, it is.
func (a *agent) mounted(id volume.ID) bool {
	record, err := a.m.Store.Volume(id)
	if err != nil {
		return !errors.Is(err, volume.ErrNotFound)
	}
	return a.m.Inspect.Busy(id) || a.m.Inspect.Mounted(record)
}

// endUse clears "in use" if that is no longer true, and else looks again later.
func (a *agent) endUse(ctx context.Context, job *berthv1.Assignment) error {
	if !job.Status.InUse {
		return nil
	}
	if a.mounted(job.Spec.Volume.ID) {
		a.tasks.AddAfter(job.Name, verifyEvery)
		return nil
	}
	_, err := a.edit(ctx, job, func(now *berthv1.Assignment) error {
		now.Status.InUse = false
		return nil
	})
	if err != nil {
		a.tasks.AddRateLimited(job.Name)
	}
	return err
}

func (a *agent) halt(id volume.ID) {
	if err := a.m.Halt(id); err != nil {
		slog.Error("cannot halt a volume that was taken from this node", "volume", id, "error", err)
	}
}

func (a *agent) recordOf(id volume.ID) string {
	return api.AssignmentName(berthv1.Attach, id, a.m.Config.NodeName)
}

// Await implements csi.Cluster. It takes nearly all of kubelet's deadline, since
// an early error would only drive up kubelet's backoff.
func (a *agent) Await(ctx context.Context, id volume.ID) error {
	for {
		a.mu.Lock()
		changed := a.changed
		a.mu.Unlock()
		job := a.assignments.Get(a.recordOf(id))
		if job.Attached() {
			return nil
		}
		select {
		case <-changed:
			continue
		case <-ctx.Done():
		}
		why := "the controller has not given it to this node; the pod's FailedAttachVolume event says why, and without one, see whether berth-controller runs"
		if job != nil && job.Spec.Task == berthv1.Attach {
			why = cmp.Or(job.Status.Message, "its driver is attaching it")
		}
		return volume.Errorf(volume.ErrRefused, "volume %s is not attached yet: %s", id, why)
	}
}

// Use implements csi.Cluster.
func (a *agent) Use(ctx context.Context, from volume.Spec, up func(volume.Spec) error) error {
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(from.ID))
	if err != nil {
		return err
	}
	defer held.Release()
	// Each write fails unless the attachment stands at that very moment.
	store := func(job *berthv1.Assignment, change func(*berthv1.Status)) (*berthv1.Assignment, error) {
		err := errOver
		if job != nil {
			job, err = a.edit(ctx, job, func(now *berthv1.Assignment) error {
				change(&now.Status)
				if now.Spec.Task != berthv1.Attach {
					return errOver
				}
				if err := now.Spec.CheckUnderstood(); err != nil {
					return volume.Errorf(volume.ErrRefused, "volume %s cannot be used: %w", from.ID, err)
				}
				return nil
			})
		}
		switch {
		case errors.Is(err, errOver):
			return nil, volume.Errorf(volume.ErrRefused, "volume %s has just been withdrawn from this node", from.ID)
		case errors.Is(err, volume.ErrRefused):
			return nil, err
		case err != nil:
			return nil, fmt.Errorf("the use of volume %s must be stored in the API server first: %w", from.ID, err)
		}
		return job, nil
	}
	job, err := store(a.assignments.Get(a.recordOf(from.ID)), func(s *berthv1.Status) { s.InUse = true })
	if err != nil {
		return err
	}
	spec := api.SpecFromV1(job.Spec.Volume.VolumeSpec)
	spec.MountOptions = from.MountOptions
	if err := up(spec); err != nil {
		_ = a.endUse(ctx, job) // it is tried again
		return err
	}
	if !job.Status.Used {
		_, err = store(job, func(s *berthv1.Status) { s.Used = true })
	}
	return err
}

// Leave implements csi.Cluster.
func (a *agent) Leave(ctx context.Context, id volume.ID, down func() error) error {
	record, err := a.m.Store.Volume(id)
	if err != nil && !errors.Is(err, volume.ErrNotFound) {
		return err // it may be an attached volume that has been taken from this node
	}
	if err != nil || !record.Plan.Attach {
		if err := down(); err != nil {
			return err
		}
		return a.m.Forget(ctx, id, node.IfRemote)
	}
	held, err := a.m.Store.Lock(ctx, store.PVLock, string(id))
	if err != nil {
		return err
	}
	defer held.Release()
	// An unmount flushes, so the cache's word that the disk is still ours will not do.
	asking, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	job, err := api.Fetch(asking, a.client.Assignments, a.recordOf(id))
	switch {
	case err != nil:
		return fmt.Errorf(
			"volume %s is not unmounted until the API server says that it is still this node's: %w",
			id,
			err,
		)
	case job == nil:
		return down()
	case job.Spec.Task == berthv1.Revoke:
		return a.m.Forget(ctx, id, node.DropMounts)
	}
	err = down()
	_ = a.endUse(ctx, job) // it is tried again
	return err
}
