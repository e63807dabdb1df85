package manifest

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/objects"
)

// This file checks a VolumeSnapshot, and the source of a claim.

func (c *checker) snapshot(s *snapshotv1.VolumeSnapshot) {
	source := s.Spec.Source
	if source.VolumeSnapshotContentName != nil {
		c.fail("spec.source.volumeSnapshotContentName", "one machine has no VolumeSnapshotContents; "+
			"a claim's dataSource can name any snapshot that `berth snapshot ls` lists")
	}
	c.require("spec.source.persistentVolumeClaimName", ptr.Deref(source.PersistentVolumeClaimName, ""))
	c.unusedIf(ptr.Deref(s.Spec.VolumeSnapshotClassName, "") != "", "spec.volumeSnapshotClassName",
		"one machine has no VolumeSnapshotClasses")
	s.Status = nil
}

// dataSource checks a claim's source, and leaves it in dataSource whichever of the two fields had it.
func (c *checker) dataSource(spec *corev1.PersistentVolumeClaimSpec, field string) {
	if spec.DataSource == nil && spec.DataSourceRef == nil {
		return
	}
	from := objects.DataSourceOf(spec)
	if spec.DataSource == nil {
		field += ".dataSourceRef"
	} else {
		ref := objects.DataSourceOf(&corev1.PersistentVolumeClaimSpec{DataSourceRef: spec.DataSourceRef})
		if spec.DataSourceRef != nil && ref != from {
			c.fail(field+".dataSourceRef", "differs from dataSource")
		}
		field += ".dataSource"
	}
	c.require(field+".name", from.Name)
	oneOf(c, field+".kind", from.Kind, objects.FromSnapshot, objects.FromClaim)
	if from.Group != "" && !from.IsBerths() {
		c.fail(field+".apiGroup", "%q is not the group of a %s", from.Group, from.Kind)
	}
	if from.Namespace != "" {
		c.fail(field+".namespace", "a source is always in the claim's own namespace, so leave this out")
	}
	spec.DataSource, spec.DataSourceRef = objects.NewDataSource(from.Kind, from.Name), nil
}
