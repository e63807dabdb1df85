package objects

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// SnapshotGroup is the API group of a VolumeSnapshot.
const SnapshotGroup = "snapshot.storage.k8s.io"

// SnapshotSourceFinalizer is what Kubernetes' snapshot controller puts on a claim while a snapshot of it is not ready.
const SnapshotSourceFinalizer = "snapshot.storage.kubernetes.io/pvc-as-source-protection"

// A SourceKind is the kind of object from which a claim is filled.
type SourceKind string

// The kinds that Berth serves. Any other is left to a volume populator.
const (
	NoSource     SourceKind = ""
	FromClaim    SourceKind = "PersistentVolumeClaim"
	FromSnapshot SourceKind = "VolumeSnapshot"
)

// A DataSource is what a claim's dataSource or dataSourceRef names.
type DataSource struct {
	Group string
	Kind  SourceKind
	// Namespace is empty unless the claim names one.
	Namespace, Name string
}

// DataSourceOf returns a claim's source, which is the zero value if it has none.
func DataSourceOf(spec *corev1.PersistentVolumeClaimSpec) DataSource {
	if s := spec.DataSource; s != nil {
		return DataSource{Group: ptr.Deref(s.APIGroup, ""), Kind: SourceKind(s.Kind), Name: s.Name}
	} else if ref := spec.DataSourceRef; ref != nil {
		return DataSource{ptr.Deref(ref.APIGroup, ""), SourceKind(ref.Kind), ptr.Deref(ref.Namespace, ""), ref.Name}
	}
	return DataSource{}
}

// IsBerths reports whether the source is a claim or a snapshot, and so is not left to a populator.
func (s DataSource) IsBerths() bool {
	return s.Kind == FromClaim && s.Group == "" || s.Kind == FromSnapshot && s.Group == SnapshotGroup
}

// NewDataSource returns the dataSource of a claim that is filled from a claim or a snapshot.
func NewDataSource(kind SourceKind, name string) *corev1.TypedLocalObjectReference {
	ref := &corev1.TypedLocalObjectReference{Kind: string(kind), Name: name}
	if kind == FromSnapshot {
		ref.APIGroup = new(SnapshotGroup)
	}
	return ref
}
