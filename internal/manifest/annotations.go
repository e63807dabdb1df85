package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file checks the annotations that Kubernetes defines for storage. Berth honours some, and notes the others.

// honouredAnnotations are those that Berth acts on, by kind.
var honouredAnnotations = map[string][]string{
	"PersistentVolumeClaim": {corev1.BetaStorageClassAnnotation},
	"PersistentVolume":      {corev1.BetaStorageClassAnnotation, corev1.MountOptionAnnotation, objects.AlphaAffinity},
	"StorageClass":          {objects.DefaultClassKey},
}

// statusAnnotations record what a cluster's controllers have done. They request nothing, so they need no note.
var statusAnnotations = []string{
	"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "pv.kubernetes.io/provisioned-by",
	"pv.kubernetes.io/migrated-to", "volume.kubernetes.io/selected-node", "volume.kubernetes.io/storage-resizer",
	"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
	"volume.alpha.kubernetes.io/pre-resize-capacity",
	"volume.kubernetes.io/provisioner-deletion-secret-name",
	"volume.kubernetes.io/provisioner-deletion-secret-namespace",
}

// annotationAdvice says what to write in place of an annotation that has no effect.
var annotationAdvice = map[string]string{
	corev1.MountOptionAnnotation:                       "use mountOptions of a class or a PersistentVolume",
	"pv.beta.kubernetes.io/gid":                        "add the group to the pod's supplementalGroups",
	"volume.alpha.kubernetes.io/storage-class":         "use storageClassName",
	"storageclass.beta.kubernetes.io/is-default-class": "use " + objects.DefaultClassKey,
}

// isStorageDomain reports whether a key's prefix is one of Kubernetes' own for storage.
func isStorageDomain(domain string) bool {
	name, ours := strings.CutSuffix(domain, ".kubernetes.io")
	return ours && slices.ContainsFunc(strings.Split(name, "."), func(label string) bool {
		return slices.Contains([]string{"volume", "volumes", "pv", "storage", "storageclass"}, label)
	})
}

// annotations notes each storage annotation that has no effect on this kind of object.
func (c *checker) annotations(kind, field string, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		domain, _, _ := strings.Cut(key, "/")
		known := slices.Contains(honouredAnnotations[kind], key) || slices.Contains(statusAnnotations, key)
		c.unusedIf(isStorageDomain(domain) && !known, field+"."+key,
			cmp.Or(annotationAdvice[key], "Berth does not know this annotation on a "+kind))
	}
	_, unreadable := volume.BoolOption(annotations, objects.DefaultClassKey, false)
	c.unusedIf(kind == "StorageClass" && unreadable != nil, field+"."+objects.DefaultClassKey,
		"it is neither true nor false")
	// Provisioning reports JSON that is not valid.
	if parameters, err := objects.ClaimParameters(annotations); err == nil {
		c.unusedParameters(parameters, field+"."+objects.ClaimParametersKey)
	}
}

// overriddenClass notes a storageClassName that the older annotation contradicts.
func (c *checker) overriddenClass(field, fromField, fromAnnotation string) {
	c.unusedIf(fromField != "" && fromField != fromAnnotation, field+".storageClassName",
		"the annotation "+corev1.BetaStorageClassAnnotation+" takes precedence")
}

// mountOptionsAnnotation copies the annotation's options to spec.mountOptions, for the volume types to which a kubelet
// applies them. An option that would make the mount fail gets a note instead.
func (c *checker) mountOptionsAnnotation(pv *corev1.PersistentVolume) {
	const field = "metadata.annotations." + corev1.MountOptionAnnotation
	spec, asked := &pv.Spec, volume.SplitMountOptions(pv.Annotations[corev1.MountOptionAnnotation])
	if len(asked) == 0 || slices.Equal(asked, volume.SplitMountOptions(spec.MountOptions...)) {
		return
	}
	switch {
	case len(spec.MountOptions) > 0:
		c.unusedIf(true, field, "spec.mountOptions takes precedence")
	case isRaw(spec) || spec.NFS == nil && spec.Local == nil:
		c.unusedIf(true, field, "it applies only to the filesystems of local and nfs volumes")
	case spec.NFS != nil || block.Is(spec.Local.Path):
		spec.MountOptions = asked
	default:
		for _, option := range asked {
			if mount.AppliesToDirectory(option) {
				spec.MountOptions = append(spec.MountOptions, option)
			} else {
				c.note(field, "the option %s has no effect, since %s is not a block device", option, spec.Local.Path)
			}
		}
	}
}
