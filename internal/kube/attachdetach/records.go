package attachdetach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// This file attaches through assignments, which the agents serve. Every change
// starts from the API server's own copy, and is conditional on its version.

func (c *Controller) onAssignment(old, now *berthv1.Assignment) {
	a := cmp.Or(now, old)
	switch task := a.Spec.Task; {
	case task == berthv1.Report:
		if !slices.Equal(old.Inventory().Drivers, now.Inventory().Drivers) {
			c.resolveAll(c.pods.Find(a.Spec.Node))
		}
	case a.Spec.Volume == nil:
	case task == berthv1.Fence:
		if !c.poke(recorded(a.Spec.Volume).key(a.Spec.From)) {
			c.chores.Add(a.Name)
		}
	case task.IsAttachment():
		c.onRecord(old, now)
	}
}

func (c *Controller) onRecord(old, now *berthv1.Assignment) {
	a := cmp.Or(now, old)
	s, node := recorded(a.Spec.Volume), a.Spec.Node
	key := s.key(node)
	if s.kind == ownKind {
		c.step(attach.Use{Key: key, InUse: now != nil && now.HoldsVolume() && now.Status.InUse})
	}
	if a.Status.Used && (old == nil || !old.Status.Used) {
		c.chores.Add(a.Name)
	}
	awaited := c.poke(key)
	if !a.HoldsVolume() || s.kind == flexKind && !c.managed(node) {
		// A controller that does not stand in looks only when it starts, so that
		// one that runs beside it is left alone.
		if !a.HoldsVolume() || c.Replace || c.started.IsZero() {
			c.chores.Add(a.Name)
		}
		return
	}
	switch {
	case awaited:
	case old == nil && a.Spec.Task == berthv1.Revoke:
		c.found(s, node, attach.Revoked, a.CreationTimestamp.Time)
	case old == nil && a.Attached() && s.kind == ownKind:
		c.found(s, node, attach.Confirmed, a.CreationTimestamp.Time)
	case old == nil:
		c.found(s, node, attach.Uncertain, a.CreationTimestamp.Time)
	case old.Attached() && !now.Attached():
		c.step(attach.Doubt{Key: key})
	}
}

func (j *job) recordName() string {
	return api.AssignmentName(berthv1.Attach, j.volumeID(), string(j.Node))
}

// ask stores a task in an attachment's record, which it creates if there is none.
func (c *Controller) ask(
	ctx context.Context,
	j *job,
	record *berthv1.Assignment,
	task berthv1.Task,
) (*berthv1.Assignment, error) {
	if record != nil {
		return c.reassign(ctx, record, func(s *berthv1.Spec) {
			s.Task = task
			s.Attempt++
		})
	}
	v, err := c.describe(ctx, j)
	if err != nil {
		return nil, err
	}
	record = api.NewAssignment(berthv1.Attach, v, string(j.Node))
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

// describe returns what an agent needs to know of a volume. Whether it may be
// formatted must not come from a cache.
func (c *Controller) describe(ctx context.Context, j *job) (*berthv1.Volume, error) {
	if j.kind == flexKind {
		driver, _ := c.report(string(j.Node)).Inventory().Driver(j.driver)
		v := &berthv1.Volume{VolumeSpec: api.SpecToV1(*j.flex)}
		v.UniqueName, v.RemoteDetach = string(j.id), driver.RemoteDetach
		return v, nil
	}
	pv, err := c.client.Core.PersistentVolumes().Get(ctx, j.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	v, err := api.VolumeOf(pv)
	if err != nil {
		return nil, err
	}
	v.RemoteDetach, v.Content = j.remote, volume.Content(pv.Annotations[api.ContentKey])
	// A node that had the volume may have grown its device, and not its filesystem.
	for _, growth := range c.assignments.Find(pv.Name) {
		if growth.Spec.Task == berthv1.Grow &&
			(growth.Outcome() == berthv1.Waiting || growth.Outcome() == berthv1.Deferred) {
			v.Size = max(v.Size, growth.Spec.Volume.GrowTo)
		}
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim, err := api.Fetch(ctx, c.client.Core.PersistentVolumeClaims(ref.Namespace), ref.Name)
		if err != nil {
			return nil, err
		} else if claim != nil && claim.Status.Capacity.Storage().Value() < v.Size {
			v.Size, v.GrowTo = claim.Status.Capacity.Storage().Value(), v.Size
		}
	}
	return v, nil
}

// await remembers which answer a call waits for.
func (j *job) await(record *berthv1.Assignment, err error) error {
	if err == nil {
		j.uid, j.generation = record.UID, record.Generation
	}
	return cmp.Or(err, errPending)
}

// answered returns the record once the agent has done what a call asked.
func (c *Controller) answered(ctx context.Context, j *job) (record *berthv1.Assignment, err error) {
	record = c.assignments.Get(j.recordName())
	if record == nil || record.UID != j.uid {
		record, err = api.Fetch(ctx, c.client.Assignments, j.recordName())
		if record == nil || record.UID != j.uid {
			return nil, cmp.Or(err, errors.New("its assignment has been deleted"))
		}
	}
	switch outcome := record.Outcome(); {
	case record.Generation < j.generation, outcome == berthv1.Pending, outcome == berthv1.Working:
		return nil, errPending
	case outcome != berthv1.Done:
		return nil, errors.New(record.Status.Message)
	}
	return record, nil
}

func (c *Controller) attachRecord(ctx context.Context, j *job) (device string, err error) {
	if j.uid != "" {
		record, err := c.answered(ctx, j)
		if err != nil {
			return "", err
		}
		return record.Status.Device, nil
	}
	record, err := api.Fetch(ctx, c.client.Assignments, j.recordName())
	if err != nil {
		return "", err
	} else if record != nil && !record.HoldsVolume() {
		return "", errPending // the node must first drop what it had
	}
	return "", j.await(c.ask(ctx, j, record, berthv1.Attach))
}

func (c *Controller) withdrawRecord(ctx context.Context, j *job) (inUse bool, err error) {
	record, err := api.Fetch(ctx, c.client.Assignments, j.recordName())
	if record == nil || !record.HoldsVolume() {
		return false, err
	}
	if record, err = c.ask(ctx, j, record, berthv1.Withdraw); err != nil {
		return false, err
	}
	return record.Status.InUse, nil
}

func (c *Controller) detachRecord(ctx context.Context, j *job) error {
	if j.uid != "" {
		record, err := c.answered(ctx, j)
		if err != nil {
			return err
		}
		if err := c.keepContent(ctx, record); err != nil {
			return err
		}
		return api.Remove(ctx, c.client.Assignments, record)
	}
	record, err := api.Fetch(ctx, c.client.Assignments, j.recordName())
	switch {
	case err != nil, record == nil && j.kind == ownKind, record != nil && !record.HoldsVolume():
		return err
	case j.kind == ownKind && record.Status.InUse:
		return errors.New("the node has it in use")
	case j.kind == ownKind && record.Status.ObservedGeneration == 0: // no agent ever began
		return api.Remove(ctx, c.client.Assignments, record)
	}
	return j.await(c.ask(ctx, j, record, berthv1.Detach))
}

// keepContent moves the word that a volume holds data to its PV, before the record can go.
func (c *Controller) keepContent(ctx context.Context, record *berthv1.Assignment) error {
	v := record.Spec.Volume
	if !record.Status.Used || v.Content == volume.ContentUsed {
		return nil
	}
	pv, err := api.Fetch(ctx, c.client.Core.PersistentVolumes(), v.PV)
	if pv != nil {
		_, err = api.Patch(ctx, c.client.Core.PersistentVolumes(), pv, func(pv *corev1.PersistentVolume) {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, api.ContentKey, string(volume.ContentUsed))
		})
	}
	return err
}

// revokeRecord takes a volume from a node. The record stays until that node has
// dropped its mounts.
func (c *Controller) revokeRecord(ctx context.Context, j *job) error {
	record, err := api.Fetch(ctx, c.client.Assignments, j.recordName())
	if err != nil || record == nil && j.kind == ownKind || record != nil && !record.HoldsVolume() {
		return err
	}
	if record == nil || record.Spec.Task != berthv1.Revoke {
		if record, err = c.ask(ctx, j, record, berthv1.Revoke); err != nil {
			return err
		}
	}
	if err := c.keepContent(ctx, record); err != nil {
		return err
	}
	if err := c.fence(ctx, j, record); err != nil {
		return err
	}
	_, err = c.reassign(ctx, record, func(s *berthv1.Spec) { s.Fenced = true })
	return err
}

func fenceName(record *berthv1.Assignment) string {
	return "fence-" + volume.Digest(24, string(record.UID))
}

// fence has another node run the driver's detach. That may fail only for a driver
// that promises nothing, on a node that the operator has declared dead.
func (c *Controller) fence(ctx context.Context, j *job, record *berthv1.Assignment) error {
	v, old := record.Spec.Volume, c.nodes.Get(record.Spec.Node)
	remote := v.RemoteDetach || j.remote
	optional := !remote && (old == nil || old.OutOfService)
	fence, err := api.Fetch(ctx, c.client.Assignments, fenceName(record))
	switch {
	case err != nil:
		return err
	case fence == nil:
	case fence.Outcome() == berthv1.Done, fence.Outcome() == berthv1.Failed && optional:
		return nil
	case fence.Outcome() == berthv1.Failed:
		return cmp.Or(api.Remove(ctx, c.client.Assignments, fence), errors.New(fence.Describe()))
	case c.ready(fence.Spec.Node):
		c.queue.AddAfter(j.Key, 10*time.Second) // that node may die too
		return errPending
	default:
		return cmp.Or(
			api.Remove(ctx, c.client.Assignments, fence),
			fmt.Errorf("node %s, which was to detach it, is not Ready", fence.Spec.Node),
		)
	}
	helpers := slices.DeleteFunc(c.nodes.Keys(), func(node string) bool {
		switch driver, _ := c.report(node).Inventory().Driver(v.Driver); {
		case !driver.Attaches || !c.ready(node):
			return true
		case node == record.Spec.Node: // once it is back, and has let go
			return record.Outcome() != berthv1.Done
		case remote:
			return !driver.RemoteDetach
		}
		// A driver that ignores detach's node would take the volume from this one.
		return c.assignments.Get(api.AssignmentName(berthv1.Attach, v.ID, node)) != nil
	})
	if len(helpers) == 0 && optional {
		return nil
	} else if len(helpers) == 0 {
		return fmt.Errorf("no Ready node has driver %s as this one had it, to run its detach", v.Driver)
	}
	fence = api.NewAssignment(
		berthv1.Fence,
		v,
		helpers[rand.IntN(len(helpers))],
	) // one that is broken is not asked each time
	fence.Name, fence.Spec.From = fenceName(record), record.Spec.Node
	_, err = c.assign(ctx, fence)
	c.queue.AddAfter(j.Key, 10*time.Second)
	return cmp.Or(err, errPending)
}

func (c *Controller) ready(name string) bool {
	n := c.nodes.Get(name)
	return n != nil && n.Ready
}

// clear deletes a record or a fence that has no more use, gives up the record of a
// volume that is no longer Berth's to detach, and passes on that a volume is used.
func (c *Controller) clear(ctx context.Context, name string) error {
	a := c.assignments.Get(name)
	if a == nil {
		return nil
	}
	if a.Spec.Task == berthv1.Fence {
		record, err := api.Fetch(
			ctx,
			c.client.Assignments,
			api.AssignmentName(berthv1.Attach, a.Spec.Volume.ID, a.Spec.From),
		)
		if err != nil || record != nil && record.HoldsVolume() && fenceName(record) == name {
			return err
		}
		return api.Remove(ctx, c.client.Assignments, a)
	}
	c.mu.Lock()
	foreign := a.Spec.Volume.UniqueName != "" && !c.managed(a.Spec.Node)
	c.mu.Unlock()
	switch {
	case a.HoldsVolume() && foreign:
		_, err := c.reassign(ctx, a, func(s *berthv1.Spec) { s.Task = berthv1.Disown })
		return err
	case a.HoldsVolume():
		return c.keepContent(ctx, a)
	}
	c.chores.Add(fenceName(a))
	if a.Outcome() == berthv1.Done {
		return api.Remove(ctx, c.client.Assignments, a)
	}
	return nil
}
