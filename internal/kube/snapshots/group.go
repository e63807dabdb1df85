package snapshots

import (
	"cmp"
	"context"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// A group is the object of a content that is a VolumeGroupSnapshotContent.
type group struct {
	*groupv1.VolumeGroupSnapshotContent
}

func pickGroup(o *groupv1.VolumeGroupSnapshotContent) *content {
	if o.Spec.Driver != volume.CSIDriver {
		return nil
	}
	c := newContent(o.ObjectMeta, o.Spec.VolumeGroupSnapshotRef, groupFinalizer, groupReleased)
	c.ref.APIVersion, c.ref.Kind = groupv1.SchemeGroupVersion.String(), "VolumeGroupSnapshot"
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

func (g group) getRef(ctx context.Context, client *api.Client) (metav1.Object, error) {
	ref := g.Spec.VolumeGroupSnapshotRef
	return client.GroupSnapshots(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
}

func (g group) setFinalizer(ctx context.Context, client *api.Client, present bool) error {
	_, err := api.Patch(ctx, client.GroupContents(), g.VolumeGroupSnapshotContent,
		func(o *groupv1.VolumeGroupSnapshotContent) {
			api.SetFinalizer(o, groupFinalizer, present)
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
