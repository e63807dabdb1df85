package snapshots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes a content ready, by having its snapshots taken or found. A content has at most one assignment.

func assignmentName(k key) string { return "snapshot-" + volume.Digest(24, string(k.uid)) }

// sync does whatever one content needs.
func (c *Controller) sync(ctx context.Context, k key) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	contents := c.singles
	if k.isGroup {
		if contents = c.groups; !c.hasGroups.Load() {
			return nil
		}
	}
	found, a := contents.Find(string(k.uid)), c.Assignments.Get(assignmentName(k))
	if len(found) == 0 {
		return c.cleanUpAfter(ctx, a)
	}
	switch released, err := c.isReleased(ctx, found[0]); {
	case err != nil:
		return err
	case released:
		return c.release(ctx, found[0])
	case found[0].ready:
		return c.unassign(ctx, a)
	}
	return c.makeReady(ctx, found[0], a)
}

// makeReady takes the next step for a content that is not ready. The assignment may be nil.
func (c *Controller) makeReady(ctx context.Context, o *content, a *berthv1.Assignment) error {
	if a != nil && a.Outcome() == berthv1.Done {
		if len(a.Status.Snapshots) == 0 || len(a.Status.Snapshots) != len(a.Spec.Snapshots.Members) {
			return c.fail(ctx, o, errors.New("node "+a.Spec.Node+" has not described all of its snapshots"))
		}
		return o.setReady(ctx, c.client, a)
	}
	if isNewMember := len(o.volumes)+len(o.handles) == 0; isNewMember {
		return nil // The common controller writes its status.
	}
	c.queue.AddAfter(o.key, lookAgainAfter)
	if len(o.volumes) > 0 && !o.hasFinalizer { // Otherwise the content could go unnoticed, and leave its snapshots.
		return o.setFinalizer(ctx, c.client, true)
	}
	want, err := c.taskFor(ctx, o)
	switch {
	case err != nil && a == nil:
		return c.fail(ctx, o, err)
	case err != nil: // The node may have taken the snapshots before their volumes went.
		return c.explain(ctx, o, a)
	case a != nil && a.Spec.Node != want.Node:
		return c.unassign(ctx, a)
	case a != nil && equality.Semantic.DeepEqual(a.Spec, want):
		return c.explain(ctx, o, a)
	}
	if err = c.assign(ctx, o.key, a, want); errors.Is(err, berthv1.ErrMissingFeature) || errors.Is(err, errNodeGone) {
		return c.fail(ctx, o, err)
	}
	return err
}

// taskFor returns the task that makes a content ready.
func (c *Controller) taskFor(ctx context.Context, o *content) (berthv1.Spec, error) {
	if len(o.volumes) == 0 {
		return c.taskOnHandles(berthv1.FindSnapshot, o, o.handles)
	}
	task := newTask(berthv1.Snapshot, o)
	if o.class != "" {
		parameters, err := o.classParameters(ctx, c.client, o.class)
		if err != nil {
			return task, fmt.Errorf("cannot read its class: %w", err)
		}
		settings, err := policy.ParseSnapshotParameters(parameters)
		if err != nil {
			return task, fmt.Errorf("class %s: %w", o.class, err)
		}
		task.Snapshots.Thin, task.Snapshots.MaxPause = settings.Thin, settings.MaxPause
	}
	for _, handle := range o.volumes {
		node, spec, err := c.findVolume(handle)
		if err != nil {
			return task, err
		}
		member := berthv1.SnapshotMember{ID: volume.SnapshotIDFor(string(o.uid), handle), Volume: spec}
		if err := addMember(&task, node, member); err != nil {
			return task, err
		}
	}
	return task, nil
}

func newTask(task berthv1.Task, o *content) (spec berthv1.Spec) {
	spec.Task, spec.Snapshots = task, &berthv1.Snapshots{ContentUID: o.uid, Name: o.ref.Name}
	if o.isGroup && o.isImported { // The agent passes over a snapshot that is not of this group.
		spec.Snapshots.Group = path.Base(o.groupHandle)
	} else if o.isGroup {
		spec.Snapshots.Group = volume.GroupIDFor(string(o.uid))
	}
	return spec
}

// taskOnHandles returns a task about snapshots that have been taken.
func (c *Controller) taskOnHandles(task berthv1.Task, o *content, handles []string) (berthv1.Spec, error) {
	spec := newTask(task, o)
	for _, text := range handles {
		h, err := c.find(text)
		if err == nil {
			err = addMember(&spec, h.Node, berthv1.SnapshotMember{ID: h.ID})
		}
		if err != nil {
			return spec, err
		}
	}
	return spec, nil
}

func addMember(task *berthv1.Spec, node string, member berthv1.SnapshotMember) error {
	if task.Node != "" && task.Node != node {
		return fmt.Errorf("its volumes are on the nodes %s and %s, and only those of one node have an instant in "+
			"common; make a group for each node", task.Node, node)
	}
	task.Node, task.Snapshots.Members = node, append(task.Snapshots.Members, member)
	return nil
}

// findVolume returns the node and the spec of the volume that has a handle.
func (c *Controller) findVolume(handle string) (node string, spec *berthv1.VolumeSpec, err error) {
	pvs := c.PVsOf(volume.IDFor(handle))
	if len(pvs) == 0 {
		return "", nil, fmt.Errorf("volume %s has no PersistentVolume any more", handle)
	}
	isBound := func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == corev1.VolumeBound }
	pv := pvs[max(0, slices.IndexFunc(pvs, isBound))]
	if node, err = c.NodeOf(pv); err != nil {
		return "", nil, err
	}
	v, err := api.VolumeOf(pv)
	if err != nil {
		return "", nil, err
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Claim = ref.Namespace + "/" + ref.Name
	}
	return node, &v.VolumeSpec, nil
}

// assign gives a content's task to a node. The assignment that the content has is nil, or is on that node.
func (c *Controller) assign(ctx context.Context, k key, a *berthv1.Assignment, task berthv1.Spec) (err error) {
	report := c.Assignments.Get(api.ReportName(task.Node))
	if report == nil && c.Nodes.Get(task.Node) == nil {
		return fmt.Errorf("it is on node %s, which %w", task.Node, errNodeGone)
	}
	if a == nil {
		a = &berthv1.Assignment{ObjectMeta: metav1.ObjectMeta{Name: assignmentName(k)}, Spec: task}
		_, err = c.client.Assign(ctx, report, a)
	} else {
		_, err = c.client.Reassign(ctx, report, a, func(s *berthv1.Spec) { *s = task })
	}
	if err == nil {
		slog.Info("assigning a task", "task", task.Task, "snapshot", task.Snapshots.Name, "node", task.Node)
	}
	return api.IgnoreExists(err)
}

var errNodeGone = errors.New("does not exist")

// unassign accepts a nil assignment.
func (c *Controller) unassign(ctx context.Context, a *berthv1.Assignment) error {
	if a == nil {
		return nil
	}
	return api.Remove(ctx, c.client.Assignments, a)
}

// trouble says why an assignment does not get done. It returns nil while that is new, or is being worked on.
func (c *Controller) trouble(a *berthv1.Assignment) error {
	switch node := c.Nodes.Get(a.Spec.Node); {
	case node == nil:
		return fmt.Errorf("it is on node %s, which %w", a.Spec.Node, errNodeGone)
	case !api.Ready(node):
		return fmt.Errorf("it waits for node %s, which is not Ready", a.Spec.Node)
	case a.Outcome() == berthv1.Working:
		return nil
	case a.Outcome() == berthv1.Pending && time.Since(a.CreationTimestamp.Time) < lookAgainAfter:
		return nil
	}
	return errors.New(a.Describe())
}

func (c *Controller) explain(ctx context.Context, o *content, a *berthv1.Assignment) error {
	if trouble := c.trouble(a); trouble != nil {
		return c.fail(ctx, o, trouble)
	}
	return nil
}

// fail puts an error into a content's status, from where the common controller copies it to the user's object.
func (c *Controller) fail(ctx context.Context, o *content, why error) error {
	if o.problem == why.Error() {
		return nil
	}
	problem := &snapshotv1.VolumeSnapshotError{Time: new(metav1.Now()), Message: new(why.Error())}
	if err := o.setProblem(ctx, c.client, problem); err != nil {
		return err
	}
	c.events.Event(&o.ref, corev1.EventTypeWarning, objects.ReasonSnapshotFailed, why.Error())
	return nil
}
