package snapshots

import (
	"cmp"
	"context"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// A single is the object of a content that is a VolumeSnapshotContent.
type single struct {
	*snapshotv1.VolumeSnapshotContent
}

func pickSingle(o *snapshotv1.VolumeSnapshotContent) *content {
	if o.Spec.Driver != volume.CSIDriver {
		return nil
	}
	c := newContent(o.ObjectMeta, o.Spec.VolumeSnapshotRef, singleFinalizer, singleReleased)
	c.ref.APIVersion, c.ref.Kind = snapshotv1.SchemeGroupVersion.String(), "VolumeSnapshot" // A user leaves these out.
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

func (s single) getRef(ctx context.Context, client *api.Client) (metav1.Object, error) {
	ref := s.Spec.VolumeSnapshotRef
	return client.Snapshots(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
}

func (s single) setFinalizer(ctx context.Context, client *api.Client, present bool) error {
	_, err := api.Patch(ctx, client.SnapshotContents(), s.VolumeSnapshotContent,
		func(o *snapshotv1.VolumeSnapshotContent) {
			api.SetFinalizer(o, singleFinalizer, present)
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
