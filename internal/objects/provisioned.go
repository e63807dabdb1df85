package objects

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// ForClaim returns the spec of a new volume for a claim, from its class's settings.
func ForClaim(
	id volume.ID,
	claim *corev1.PersistentVolumeClaim,
	parameters map[string]string,
	mountOptions []string,
) volume.Spec {
	spec := FromAttributes(parameters)
	spec.ID, spec.Name, spec.Claim, spec.Dynamic = id, string(id), claim.Namespace+"/"+claim.Name, true
	spec.Size, spec.MountOptions = claim.Spec.Resources.Requests.Storage().
		Value(),
		volume.SplitMountOptions(
			mountOptions...)
	spec.Block = ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	spec.Class, spec.AccessModes = ptr.Deref(claim.Spec.StorageClassName, ""), claim.Spec.AccessModes
	return spec
}

// PVForClaim returns the PersistentVolume of a volume that was made for a claim. It
// says all that is needed to use the volume without its record.
func PVForClaim(
	spec volume.Spec,
	facts volume.Facts,
	claim *corev1.PersistentVolumeClaim,
	class *storagev1.StorageClass,
	secret *corev1.SecretReference,
) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        spec.Name,
			Annotations: map[string]string{ProvisionedByKey: volume.CSIDriver},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: corev1.ResourceList{corev1.ResourceStorage: volume.Quantity(facts.Capacity)},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: volume.CSIDriver, VolumeHandle: string(spec.ID), FSType: spec.FSType,
				VolumeAttributes: Attributes(spec.Driver, spec.Options, facts.Kept), NodePublishSecretRef: secret,
			}},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
		},
	}
}

// Adopted rebuilds the claim for which a volume was made, and a PV that is reserved
// for it. The PV is retained, since its policy is not known.
func Adopted(spec volume.Spec, capacity int64) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	mode := corev1.PersistentVolumeFilesystem
	if spec.Block {
		mode = corev1.PersistentVolumeBlock
	}
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      spec.AccessModes,
			StorageClassName: &spec.Class,
			VolumeMode:       &mode,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: volume.Quantity(min(spec.Size, capacity))},
			},
		},
	}
	claim.Namespace, claim.Name, _ = strings.Cut(cmp.Or(spec.Claim, metav1.NamespaceDefault+"/"+spec.Name), "/")
	if len(spec.AccessModes) == 0 {
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	class := &storagev1.StorageClass{
		ObjectMeta:    metav1.ObjectMeta{Name: spec.Class},
		MountOptions:  spec.MountOptions,
		ReclaimPolicy: new(corev1.PersistentVolumeReclaimRetain),
	}
	pv := PVForClaim(spec, volume.Facts{Capacity: capacity}, claim, class, nil)
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	return pv, claim
}

// CheckClaim refuses a claim that no new volume could satisfy.
func CheckClaim(claim *corev1.PersistentVolumeClaim, oneNode bool) error {
	switch spec := claim.Spec; {
	case spec.Selector != nil:
		return volume.Errorf(volume.ErrInvalid, "a claim with a selector binds only to a PersistentVolume that exists")
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return volume.Errorf(
			volume.ErrInvalid,
			"a new volume is empty: there are no clones or snapshots, so remove the claim's dataSource",
		)
	case oneNode && (slices.Contains(spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(spec.AccessModes, corev1.ReadOnlyMany)):
		return volume.Errorf(
			volume.ErrInvalid,
			"this class's volumes are on one node; ask for ReadWriteOnce, which all pods of that node can share, or use an NFS class",
		)
	}
	return nil
}

// SecretOfClass returns the Secret that a claim's volume is mounted with.
func SecretOfClass(parameters map[string]string, claim *corev1.PersistentVolumeClaim) *corev1.SecretReference {
	fill := strings.NewReplacer("${pvc.namespace}", claim.Namespace, "${pvc.name}", claim.Name).Replace
	name := parameters[paramSecretName]
	if name == "" {
		return nil
	}
	namespace := cmp.Or(fill(parameters[paramSecretNamespace]), claim.Namespace)
	return &corev1.SecretReference{Name: fill(name), Namespace: namespace}
}
