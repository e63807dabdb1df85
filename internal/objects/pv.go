package objects

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// FromPV translates a PersistentVolume.
func FromPV(pv *corev1.PersistentVolume) (Source, error) {
	var s Source
	handle := pv.Name
	switch p := pv.Spec; {
	case p.Local != nil:
		s.Driver, s.FSType = volume.Local, ptr.Deref(p.Local.FSType, "")
		s.Options = map[string]string{volume.OptionPath: p.Local.Path}
	case p.FlexVolume != nil:
		f := p.FlexVolume
		s.Spec = volume.Spec{Driver: f.Driver, FSType: f.FSType, Options: f.Options, ReadOnly: f.ReadOnly}
		s.Secret = f.SecretRef
	case p.NFS != nil:
		s.Spec = fromNFS(p.NFS)
	case p.HostPath != nil:
		s.Spec = fromHostPath(p.HostPath)
	case IsBerthCSI(pv):
		handle = p.CSI.VolumeHandle
		s.Spec = FromHandle(handle, p.CSI.FSType, p.CSI.VolumeAttributes)
		s.ReadOnly = p.CSI.ReadOnly
		s.Secret = SecretOf(p.CSI)
		if EncryptedByBerth(s.Spec) {
			s.KeySecret = PathOf(s.Secret)
		}
	default:
		return s, volume.Errorf(volume.ErrInvalid,
			"its source must be local, flexVolume, nfs, hostPath, or csi with driver %s", volume.CSIDriver)
	}
	s.ID, s.Name = volume.IDFor(handle), pv.Name
	s.MountOptions = volume.SplitMountOptions(pv.Spec.MountOptions...)
	s.Block = IsBlock(pv.Spec.VolumeMode)
	s.Size = pv.Spec.Capacity.Storage().Value()
	return s, nil
}

// SecretOf returns the one Secret with which one machine mounts a CSI volume, or nil.
func SecretOf(csi *corev1.CSIPersistentVolumeSource) *corev1.SecretReference {
	if EncryptedByBerth(FromAttributes(csi.VolumeAttributes)) {
		return cmp.Or(csi.NodeStageSecretRef, csi.NodePublishSecretRef)
	}
	return cmp.Or(csi.NodePublishSecretRef, csi.NodeStageSecretRef)
}

// FromHandle translates a persistent CSI volume. Unless its attributes give a size, it refers to storage that exists.
func FromHandle(handle, fsType string, attributes map[string]string) volume.Spec {
	spec := FromAttributes(attributes)
	spec.ID, spec.Name = volume.IDFor(handle), handle
	spec.FSType = cmp.Or(fsType, spec.FSType)
	spec.MustExist = spec.Options["size"] == ""
	return spec
}

// NewPV returns a PersistentVolume with the name, the capacity and the source of a volume that Berth has made. The
// source says all that is needed to use the volume without its record.
func NewPV(spec volume.Spec, state volume.DriverState) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}}
	pv.Name, pv.Annotations = spec.Name, map[string]string{ProvisionedByKey: volume.CSIDriver}
	pv.Spec.Capacity = Storage(state.Capacity)
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver:             volume.CSIDriver,
		VolumeHandle:       string(spec.ID),
		FSType:             spec.FSType,
		VolumeAttributes:   Attributes(spec.Driver, spec.Options, state.VolumeContext),
		NodeStageSecretRef: SecretAt(spec.KeySecret),
	}
	return pv
}

// WasBound reports whether a PV belongs, or belonged, to one particular claim. A PV that is only reserved names a
// claim without its UID.
func WasBound(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
}

// IsBerthCSI reports whether a PV names Berth's CSI driver.
func IsBerthCSI(pv *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == volume.CSIDriver
}
