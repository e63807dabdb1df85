package attachdetach

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file attaches and detaches through the agents. The assignment for one volume on one node is called its record.
// Every change to a record starts from the API server's own copy, and is conditional on that copy's version.

func (c *Controller) onAssignment(old, now *berthv1.Assignment) {
	a := cmp.Or(now, old)
	switch task := a.Spec.Task; {
	case task == berthv1.Report:
		if !slices.Equal(old.Inventory().Drivers, now.Inventory().Drivers) {
			c.updateWantedOfAll(c.pods.Find(a.Spec.Node))
		}
	case a.Spec.Volume == nil:
	case task == berthv1.Fence:
		if !c.wakeCall(fromAssignment(a.Spec.Volume).key(a.Spec.From)) {
			c.cleanups.Add(a.Name)
		}
	case task.IsAttachment():
		c.onRecord(old, now)
	}
}

func (c *Controller) onRecord(old, now *berthv1.Assignment) {
	a := cmp.Or(now, old)
	s, node := fromAssignment(a.Spec.Volume), a.Spec.Node
	key := s.key(node)
	if s.kind == ownKind {
		c.step(attach.Use{Key: key, InUse: now != nil && now.HoldsVolume() && now.Status.InUse})
	}
	if firstUse := a.Status.Used && (old == nil || !old.Status.Used); firstUse {
		c.cleanups.Add(a.Name)
	}
	awaited := c.wakeCall(key)
	switch {
	case !a.HoldsVolume():
		c.cleanups.Add(a.Name)
	case s.kind == flexKind && !c.isManaged(node):
		// Without Replace, such a record is given up only at the start. One that appears later belongs to another
		// controller, which runs with Replace.
		if c.Replace || !c.started {
			c.cleanups.Add(a.Name)
		}
	case awaited: // The call reads the record itself.
	case old == nil && a.Spec.Task == berthv1.Revoke:
		c.reportFound(s, node, attach.Revoked, a.CreationTimestamp.Time)
	case old == nil && a.Attached() && s.kind == ownKind:
		c.reportFound(s, node, attach.Confirmed, a.CreationTimestamp.Time)
	case old == nil:
		c.reportFound(s, node, attach.Uncertain, a.CreationTimestamp.Time)
	case old.Attached() && !now.Attached():
		c.step(attach.Doubt{Key: key})
	}
}

func (call *pendingCall) recordName() string {
	return api.AssignmentName(berthv1.Attach, call.volumeID(), string(call.Node))
}

// setTask stores a task in an attachment's record, which it creates if there is none.
func (c *Controller) setTask(
	ctx context.Context,
	call *pendingCall,
	record *berthv1.Assignment,
	task berthv1.Task,
) (*berthv1.Assignment, error) {
	if record != nil {
		return c.reassign(ctx, record, func(s *berthv1.Spec) {
			s.Task = task
			s.Attempt++
		})
	}
	v, err := c.volumeForAgent(ctx, call)
	if err != nil {
		return nil, err
	}
	record = api.NewAssignment(berthv1.Attach, v, string(call.Node))
	record.Spec.Task, record.Finalizers = task, []string{api.Finalizer}
	return c.assign(ctx, record)
}

func (c *Controller) assign(ctx context.Context, a *berthv1.Assignment) (*berthv1.Assignment, error) {
	return c.client.Assign(ctx, c.report(a.Spec.Node), a)
}

func (c *Controller) reassign(
	ctx context.Context,
	a *berthv1.Assignment,
	change func(*berthv1.Spec),
) (*berthv1.Assignment, error) {
	return c.client.Reassign(ctx, c.report(a.Spec.Node), a, change)
}

// await takes the results of a write to a record, and remembers that the call waits for the answer to that write.
func (call *pendingCall) await(record *berthv1.Assignment, err error) error {
	if err == nil {
		call.uid, call.generation = record.UID, record.Generation
	}
	return cmp.Or(err, errPending)
}

// awaitedRecord returns the record once the agent has done what a call asked. Until then it fails with errPending.
func (c *Controller) awaitedRecord(ctx context.Context, call *pendingCall) (record *berthv1.Assignment, err error) {
	record = c.assignments.Get(call.recordName())
	if record == nil || record.UID != call.uid {
		record, err = api.Fetch(ctx, c.client.Assignments, call.recordName())
		if record == nil || record.UID != call.uid {
			return nil, cmp.Or(err, errors.New("its assignment has been deleted"))
		}
	}
	switch outcome := record.Outcome(); {
	case record.Generation < call.generation, outcome == berthv1.Pending, outcome == berthv1.Working:
		return nil, errPending
	case outcome != berthv1.Done:
		return nil, errors.New(record.Status.Message)
	}
	return record, nil
}

// attachRecord asks the agent to attach. Called again, it returns the answer, as detachRecord does.
func (c *Controller) attachRecord(ctx context.Context, call *pendingCall) (device string, err error) {
	if call.uid != "" {
		record, err := c.awaitedRecord(ctx, call)
		if err != nil {
			return "", err
		}
		return record.Status.Device, nil
	}
	record, err := api.Fetch(ctx, c.client.Assignments, call.recordName())
	if err != nil {
		return "", err
	} else if record != nil && !record.HoldsVolume() {
		return "", errPending // The node must first drop what it had from an earlier attachment.
	}
	return "", call.await(c.setTask(ctx, call, record, berthv1.Attach))
}

func (c *Controller) withdrawRecord(ctx context.Context, call *pendingCall) (inUse bool, err error) {
	record, err := api.Fetch(ctx, c.client.Assignments, call.recordName())
	if record == nil || !record.HoldsVolume() {
		return false, err
	}
	if record, err = c.setTask(ctx, call, record, berthv1.Withdraw); err != nil {
		return false, err
	}
	return record.Status.InUse, nil
}

// alreadyDetached reports whether a record, which may be nil, leaves nothing to detach. A FlexVolume that has no
// record may have been attached by Kubernetes' controller.
func (call *pendingCall) alreadyDetached(record *berthv1.Assignment) bool {
	if record == nil {
		return call.kind == ownKind
	}
	return !record.HoldsVolume()
}

func (c *Controller) detachRecord(ctx context.Context, call *pendingCall) error {
	if call.uid != "" {
		record, err := c.awaitedRecord(ctx, call)
		if err != nil {
			return err
		}
		if err := c.markPVUsed(ctx, record); err != nil {
			return err
		}
		return api.Remove(ctx, c.client.Assignments, record)
	}
	record, err := api.Fetch(ctx, c.client.Assignments, call.recordName())
	switch {
	case err != nil:
		return err
	case call.alreadyDetached(record):
		return nil
	case call.kind == ownKind && record.Status.InUse:
		return errors.New("the node has it in use")
	case call.kind == ownKind && record.Status.ObservedGeneration == 0: // No agent ever began to attach it.
		return api.Remove(ctx, c.client.Assignments, record)
	}
	return call.await(c.setTask(ctx, call, record, berthv1.Detach))
}

// markPVUsed copies to the PV that a pod has used the volume, so that it is never formatted again. This must succeed
// before the record is deleted.
func (c *Controller) markPVUsed(ctx context.Context, record *berthv1.Assignment) error {
	v := record.Spec.Volume
	if !record.Status.Used || v.Content == volume.ContentUsed {
		return nil
	}
	pv, err := api.Fetch(ctx, c.client.Core.PersistentVolumes(), v.PV)
	if pv != nil {
		_, err = api.Patch(ctx, c.client.Core.PersistentVolumes(), pv, func(pv *corev1.PersistentVolume) {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, objects.ContentKey, string(volume.ContentUsed))
		})
	}
	return err
}

// revokeRecord takes a volume from a node by force. The record stays until that node has dropped its mounts.
func (c *Controller) revokeRecord(ctx context.Context, call *pendingCall) error {
	record, err := api.Fetch(ctx, c.client.Assignments, call.recordName())
	if err != nil || call.alreadyDetached(record) {
		return err
	}
	if record == nil || record.Spec.Task != berthv1.Revoke {
		if record, err = c.setTask(ctx, call, record, berthv1.Revoke); err != nil {
			return err
		}
	}
	if err := c.markPVUsed(ctx, record); err != nil {
		return err
	}
	if err := c.fence(ctx, call, record); err != nil {
		return err
	}
	_, err = c.reassign(ctx, record, func(s *berthv1.Spec) { s.Fenced = true })
	return err
}
