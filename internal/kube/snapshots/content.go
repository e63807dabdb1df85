package snapshots

import (
	"context"
	"path"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// This file has what the two kinds of content object have in common, so that the rest can treat them alike.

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
	// deleted is set once it has a deletion timestamp, and released once it is also known that ref does not need it.
	deleted, released bool
	// erases is set if its snapshots are to go with it.
	erases bool
}

// An object is the stored form of a content. Each write is conditional on its being as it was read.
type object interface {
	isCurrent(context.Context, *api.Client) (bool, error)
	// getRef reads the object that the content's ref names.
	getRef(context.Context, *api.Client) (metav1.Object, error)
	setFinalizer(ctx context.Context, client *api.Client, present bool) error
	setProblem(ctx context.Context, client *api.Client, problem *snapshotv1.VolumeSnapshotError) error
	setReady(ctx context.Context, client *api.Client, answered *berthv1.Assignment) error
	classParameters(ctx context.Context, client *api.Client, class string) (map[string]string, error)
}

// terms lets a content be found by its UID, and by the ids of its snapshots, which stay the same when they move.
func (c *content) terms() []string {
	terms := []string{string(c.uid)}
	for _, handle := range c.handles {
		terms = append(terms, path.Base(handle))
	}
	return terms
}

// newContent fills in what both kinds have in the same form.
func newContent(meta metav1.ObjectMeta, ref corev1.ObjectReference, finalizer, released string) *content {
	neverBound := ref.UID == ""
	return &content{
		key: key{uid: meta.UID}, ref: ref, hasFinalizer: slices.Contains(meta.Finalizers, finalizer),
		deleted:  meta.DeletionTimestamp != nil,
		released: meta.DeletionTimestamp != nil && (neverBound || metav1.HasAnnotation(meta, released)),
	}
}

func messageOf(problem *snapshotv1.VolumeSnapshotError) string {
	return ptr.Deref(ptr.Deref(problem, snapshotv1.VolumeSnapshotError{}).Message, "")
}
