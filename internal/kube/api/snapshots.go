package api

import (
	"errors"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/client-go/gentype"
)

// This file reaches the resources of Kubernetes' snapshot API, which a cluster need not have.

var snapshotAPI, groupSnapshotAPI = snapshotv1.SchemeGroupVersion, groupv1.SchemeGroupVersion

// ErrNoSnapshotAPI says what to do on a cluster that lacks those resources.
var ErrNoSnapshotAPI = errors.New("the cluster lacks Kubernetes' snapshot resources; install the " +
	"CustomResourceDefinitions and the snapshot controller of github.com/kubernetes-csi/external-snapshotter")

// Snapshots returns the client of a namespace's VolumeSnapshots.
func (c *Client) Snapshots(namespace string) *gentype.ClientWithList[
	*snapshotv1.VolumeSnapshot, *snapshotv1.VolumeSnapshotList,
] {
	return customClient[snapshotv1.VolumeSnapshot, snapshotv1.VolumeSnapshotList](
		c, snapshotAPI, "volumesnapshots", namespace)
}

// SnapshotContents returns the client of the VolumeSnapshotContents.
func (c *Client) SnapshotContents() *gentype.ClientWithList[
	*snapshotv1.VolumeSnapshotContent, *snapshotv1.VolumeSnapshotContentList,
] {
	return customClient[snapshotv1.VolumeSnapshotContent, snapshotv1.VolumeSnapshotContentList](
		c, snapshotAPI, "volumesnapshotcontents", "")
}

// SnapshotClasses returns the client of the VolumeSnapshotClasses.
func (c *Client) SnapshotClasses() *gentype.ClientWithList[
	*snapshotv1.VolumeSnapshotClass, *snapshotv1.VolumeSnapshotClassList,
] {
	return customClient[snapshotv1.VolumeSnapshotClass, snapshotv1.VolumeSnapshotClassList](
		c, snapshotAPI, "volumesnapshotclasses", "")
}

// GroupSnapshots returns the client of a namespace's VolumeGroupSnapshots.
func (c *Client) GroupSnapshots(namespace string) *gentype.ClientWithList[
	*groupv1.VolumeGroupSnapshot, *groupv1.VolumeGroupSnapshotList,
] {
	return customClient[groupv1.VolumeGroupSnapshot, groupv1.VolumeGroupSnapshotList](
		c, groupSnapshotAPI, "volumegroupsnapshots", namespace)
}

// GroupContents returns the client of the VolumeGroupSnapshotContents.
func (c *Client) GroupContents() *gentype.ClientWithList[
	*groupv1.VolumeGroupSnapshotContent, *groupv1.VolumeGroupSnapshotContentList,
] {
	return customClient[groupv1.VolumeGroupSnapshotContent, groupv1.VolumeGroupSnapshotContentList](
		c, groupSnapshotAPI, "volumegroupsnapshotcontents", "")
}

// GroupClasses returns the client of the VolumeGroupSnapshotClasses.
func (c *Client) GroupClasses() *gentype.ClientWithList[
	*groupv1.VolumeGroupSnapshotClass, *groupv1.VolumeGroupSnapshotClassList,
] {
	return customClient[groupv1.VolumeGroupSnapshotClass, groupv1.VolumeGroupSnapshotClassList](
		c, groupSnapshotAPI, "volumegroupsnapshotclasses", "")
}
