package snapshots

import (
	"cmp"
	"context"
	"slices"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// This file reads and writes the two kinds of content object, so that the rest of the package can treat them alike.

// The common snapshot controller sets these. It leaves the removal of the finalizers to the driver.
const (
	singleFinalizer = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	groupFinalizer  = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection"
	singleReleased  = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"
	groupReleased   = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted"
	memberOfGroup   = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle"
)

// A content is a VolumeSnapshotContent or a VolumeGroupSnapshotContent of Berth's.
type content struct {
	key
	object
	// ref is its VolumeSnapshot or VolumeGroupSnapshot.
	ref   corev1.ObjectReference
	class string
	// volumes has the handles of the volumes, if snapshots are to be taken for this content.
	volumes []string
	// handles are those of its snapshots, once they are known.
	handles []string
	// isImported is set if the user has given those handles.
	isImported bool
	// groupHandle is the handle of a group, or of the group that a single snapshot is part of.
	groupHandle string

	ready bool
	// problem is the error in its status.
	problem string

	// hasFinalizer is set while the content cannot go without Berth.
	hasFinalizer bool
	// released is set once the content has been deleted, and no VolumeSnapshot needs it.
	released bool
	// erases is set if its snapshots are to go with it.
	erases bool
}

// An object is the stored form of a content. Each write is conditional on its being as it was read.
type object interface {
	isCurrent(context.Context, *api.Client) (bool, error)
	setFinalizer(ctx context.Context, client *api.Client, present bool) error
	setProblem(ctx context.Context, client *api.Client, problem *snapshotv1.VolumeSnapshotError) error
	setReady(ctx context.Context, client *api.Client, answered *berthv1.Assignment) error
	classParameters(ctx context.Context, client *api.Client, class string) (map[string]string, error)
}

// terms lets a content be found by its UID, and by the handles of its snapshots.
func (c *content) terms() []string { return append([]string{string(c.uid)}, c.handles...) }

// newContent fills in what both kinds have in the same form.
func newContent(meta metav1.ObjectMeta, ref corev1.ObjectReference, finalizer, released string) *content {
	neverBound := ref.UID == ""
	return &content{
		key: key{uid: meta.UID}, ref: ref, hasFinalizer: slices.Contains(meta.Finalizers, finalizer),
		released: meta.DeletionTimestamp != nil && (neverBound || metav1.HasAnnotation(meta, released)),
	}
}

func messageOf(problem *snapshotv1.VolumeSnapshotError) string {
	return ptr.Deref(ptr.Deref(problem, snapshotv1.VolumeSnapshotError{}).Message, "")
}

func withFinalizer(finalizers []string, name string, present bool) []string {
	if finalizers = slices.DeleteFunc(finalizers, func(f string) bool { return f == name }); present {
		return append(finalizers, name)
	}
	return finalizers
}

type single struct {
	*snapshotv1.VolumeSnapshotContent
}

func pickSingle(o *snapshotv1.VolumeSnapshotContent) *content {
	if o.Spec.Driver != volume.CSIDriver {
		return nil
	}
	c := newContent(o.ObjectMeta, o.Spec.VolumeSnapshotRef, singleFinalizer, singleReleased)
	source, status := o.Spec.Source, ptr.Deref(o.Status, snapshotv1.VolumeSnapshotContentStatus{})
	c.object, c.class = single{o}, ptr.Deref(o.Spec.VolumeSnapshotClassName, "")
	c.ready, c.problem = ptr.Deref(status.ReadyToUse, false), messageOf(status.Error)
	c.groupHandle, c.isImported = ptr.Deref(status.VolumeGroupSnapshotHandle, ""), source.SnapshotHandle != nil
	// A group's content takes and erases the snapshots of its members.
	c.erases = o.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete && c.groupHandle == ""
	if handle := cmp.Or(source.SnapshotHandle, status.SnapshotHandle); handle != nil {
		c.handles = []string{*handle}
	} else if source.VolumeHandle != nil && !metav1.HasAnnotation(o.ObjectMeta, memberOfGroup) {
		c.volumes = []string{*source.VolumeHandle}
	}
	return c
}

func (s single) isCurrent(ctx context.Context, client *api.Client) (bool, error) {
	return api.IsCurrent(ctx, client.SnapshotContents(), s.VolumeSnapshotContent)
}

func (s single) setFinalizer(ctx context.Context, client *api.Client, present bool) error {
	_, err := api.Patch(ctx, client.SnapshotContents(), s.VolumeSnapshotContent,
		func(o *snapshotv1.VolumeSnapshotContent) {
			o.Finalizers = withFinalizer(o.Finalizers, singleFinalizer, present)
		})
	return err
}

func (s single) setStatus(
	ctx context.Context, client *api.Client, change func(*snapshotv1.VolumeSnapshotContentStatus),
) error {
	_, err := api.Patch(ctx, client.SnapshotContents(), s.VolumeSnapshotContent,
		func(o *snapshotv1.VolumeSnapshotContent) {
			o.Status = cmp.Or(o.Status, &snapshotv1.VolumeSnapshotContentStatus{})
			change(o.Status)
		}, "status")
	return err
}

func (s single) setProblem(ctx context.Context, client *api.Client, problem *snapshotv1.VolumeSnapshotError) error {
	return s.setStatus(ctx, client, func(status *snapshotv1.VolumeSnapshotContentStatus) {
		status.ReadyToUse, status.Error = new(false), problem
	})
}

func (s single) setReady(ctx context.Context, client *api.Client, answered *berthv1.Assignment) error {
	found := answered.Status.Snapshots[0]
	return s.setStatus(ctx, client, func(status *snapshotv1.VolumeSnapshotContentStatus) {
		status.SnapshotHandle = new(Handle{answered.Spec.Node, found.ID}.String())
		status.CreationTime, status.RestoreSize = &found.Taken, &found.Capacity
		status.ReadyToUse, status.Error = new(true), nil
	})
}

func (single) classParameters(ctx context.Context, client *api.Client, name string) (map[string]string, error) {
	class, err := client.SnapshotClasses().Get(ctx, name, metav1.GetOptions{})
	return class.Parameters, err
}

type group struct {
	*groupv1.VolumeGroupSnapshotContent
}

func pickGroup(o *groupv1.VolumeGroupSnapshotContent) *content {
	if o.Spec.Driver != volume.CSIDriver {
		return nil
	}
	c := newContent(o.ObjectMeta, o.Spec.VolumeGroupSnapshotRef, groupFinalizer, groupReleased)
	status := ptr.Deref(o.Status, groupv1.VolumeGroupSnapshotContentStatus{})
	c.object, c.isGroup, c.class = group{o}, true, ptr.Deref(o.Spec.VolumeGroupSnapshotClassName, "")
	c.ready, c.problem = ptr.Deref(status.ReadyToUse, false), messageOf(status.Error)
	c.erases = o.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete
	if given := o.Spec.Source.GroupSnapshotHandles; given != nil {
		c.isImported, c.groupHandle, c.handles = true, given.VolumeGroupSnapshotHandle, given.VolumeSnapshotHandles
		return c
	}
	c.groupHandle = ptr.Deref(status.VolumeGroupSnapshotHandle, "")
	for _, member := range status.VolumeSnapshotInfoList {
		c.handles = append(c.handles, member.SnapshotHandle)
	}
	if len(c.handles) == 0 {
		c.volumes = o.Spec.Source.VolumeHandles
	}
	return c
}

func (g group) isCurrent(ctx context.Context, client *api.Client) (bool, error) {
	return api.IsCurrent(ctx, client.GroupContents(), g.VolumeGroupSnapshotContent)
}

func (g group) setFinalizer(ctx context.Context, client *api.Client, present bool) error {
	_, err := api.Patch(ctx, client.GroupContents(), g.VolumeGroupSnapshotContent,
		func(o *groupv1.VolumeGroupSnapshotContent) {
			o.Finalizers = withFinalizer(o.Finalizers, groupFinalizer, present)
		})
	return err
}

func (g group) setStatus(
	ctx context.Context, client *api.Client, change func(*groupv1.VolumeGroupSnapshotContentStatus),
) error {
	_, err := api.Patch(ctx, client.GroupContents(), g.VolumeGroupSnapshotContent,
		func(o *groupv1.VolumeGroupSnapshotContent) {
			o.Status = cmp.Or(o.Status, &groupv1.VolumeGroupSnapshotContentStatus{})
			change(o.Status)
		}, "status")
	return err
}

func (g group) setProblem(ctx context.Context, client *api.Client, problem *snapshotv1.VolumeSnapshotError) error {
	return g.setStatus(ctx, client, func(status *groupv1.VolumeGroupSnapshotContentStatus) {
		status.ReadyToUse, status.Error = new(false), problem
	})
}

func (g group) setReady(ctx context.Context, client *api.Client, answered *berthv1.Assignment) error {
	node, source := answered.Spec.Node, g.Spec.Source
	handle := node + "/" + answered.Spec.Snapshots.Group
	if source.GroupSnapshotHandles != nil {
		handle = source.GroupSnapshotHandles.VolumeGroupSnapshotHandle
	}
	var members []groupv1.VolumeSnapshotInfo
	for i, found := range answered.Status.Snapshots {
		member := groupv1.VolumeSnapshotInfo{
			VolumeHandle: string(found.Volume), SnapshotHandle: Handle{node, found.ID}.String(),
			CreationTime: &found.Taken, RestoreSize: &found.Capacity, ReadyToUse: new(true),
		}
		if len(source.VolumeHandles) > i { // A hand-written handle may differ from the volume's id.
			member.VolumeHandle = source.VolumeHandles[i]
		}
		members = append(members, member)
	}
	return g.setStatus(ctx, client, func(status *groupv1.VolumeGroupSnapshotContentStatus) {
		status.VolumeGroupSnapshotHandle, status.VolumeSnapshotInfoList = &handle, members
		status.CreationTime = new(metav1.NewTime(time.Unix(0, *members[0].CreationTime)))
		status.ReadyToUse, status.Error = new(true), nil
	})
}

func (group) classParameters(ctx context.Context, client *api.Client, name string) (map[string]string, error) {
	class, err := client.GroupClasses().Get(ctx, name, metav1.GetOptions{})
	return class.Parameters, err
}
