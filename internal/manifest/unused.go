package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file warns of fields that concern volumes and are accepted, but have no effect. TestEveryFieldIsAccountedFor
// fails when Kubernetes adds a field that has not been classified.

func (c *checker) note(field, format string, args ...any) {
	c.notes = append(c.notes, c.errorf(field, format, args...).Error())
}

// unusedIf notes that a field has no effect, if it is given.
func (c *checker) unusedIf(given bool, field, reason string) {
	if given {
		c.note(field, "has no effect: %s", reason)
	}
}

func (c *checker) unusedInPod(spec *corev1.PodSpec) {
	c.unusedIf(spec.DeprecatedServiceAccount != "" && spec.DeprecatedServiceAccount != spec.ServiceAccountName,
		"spec.serviceAccount", "drivers are told serviceAccountName")
	c.unusedIf(!ptr.Deref(spec.HostUsers, true), "spec.hostUsers", "the owners of files are not mapped to other ids")
	for i, container := range spec.EphemeralContainers {
		const reason = "ephemeral containers are not run"
		field := fmt.Sprintf("spec.ephemeralContainers[%d]", i)
		c.unusedIf(len(container.VolumeMounts) > 0, field+".volumeMounts", reason)
		c.unusedIf(len(container.VolumeDevices) > 0, field+".volumeDevices", reason)
	}
	if sc := spec.SecurityContext; sc != nil {
		const field = "spec.securityContext."
		c.unusedIf(ptr.Deref(sc.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyMerge,
			field+"supplementalGroupsPolicy", "a command has only the groups that the pod lists")
		c.unusedIf(ptr.Deref(sc.SELinuxChangePolicy, "") == corev1.SELinuxChangePolicyRecursive,
			field+"seLinuxChangePolicy", "a filesystem that Berth mounts is labelled with the mount option context")
		label := ptr.Deref(sc.SELinuxOptions, corev1.SELinuxOptions{})
		const reason = "a volume's label takes only the level"
		c.unusedIf(label.User != "", field+"seLinuxOptions.user", reason)
		c.unusedIf(label.Role != "", field+"seLinuxOptions.role", reason)
		c.unusedIf(label.Type != "", field+"seLinuxOptions.type", reason)
	}
	for i, v := range spec.Volumes {
		field := fmt.Sprintf("spec.volumes[%d]", i)
		if v.EmptyDir != nil {
			c.unusedInEmptyDir(spec, v.EmptyDir, field+".emptyDir")
		} else if v.CSI != nil && v.CSI.Driver == volume.CSIDriver {
			c.unusedAttributes(v.CSI.VolumeAttributes, ptr.Deref(v.CSI.FSType, ""), field+".csi")
		}
	}
}

func (c *checker) unusedInEmptyDir(pod *corev1.PodSpec, dir *corev1.EmptyDirVolumeSource, field string) {
	c.unusedIf(ptr.Deref(dir.Mode, 0o777) != 0o777, field+".mode", "anybody may write to a new emptyDir")
	// Under a kubelet, the pod's limit on that resource bounds an emptyDir too.
	resource := corev1.ResourceEphemeralStorage
	if dir.Medium == corev1.StorageMediumMemory {
		resource = corev1.ResourceMemory
	}
	_, limited := ptr.Deref(pod.Resources, corev1.ResourceRequirements{}).Limits[resource]
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		_, own := container.Resources.Limits[resource]
		limited = limited || own
	}
	if limited && dir.SizeLimit == nil {
		c.note(field, "the pod's limit on %s has no effect on this volume; give it a sizeLimit", resource)
	}
}

func (c *checker) unusedInContainer(container *corev1.Container, field string) {
	if sc := container.SecurityContext; sc != nil && len(container.VolumeMounts) > 0 {
		c.unusedIf(sc.SELinuxOptions != nil, field+".securityContext.seLinuxOptions",
			"volumes are labelled with the level in the pod's securityContext")
	}
	for i, m := range container.VolumeMounts {
		c.unusedInMount(m, fmt.Sprintf("%s.volumeMounts[%d]", field, i))
	}
}

func (c *checker) unusedInMount(m corev1.VolumeMount, field string) {
	c.unusedIf(len(objects.BindOptions(m)) < len(m.BindMountOptions), field+".bindMountOptions",
		"only noexec, nodev and nosuid are applied")
	if mode := m.RecursiveReadOnly; mode != nil {
		disabled := *mode == corev1.RecursiveReadOnlyDisabled
		c.unusedIf(m.ReadOnly && disabled, field+".recursiveReadOnly", "readOnly always covers the mounts below too")
		c.unusedIf(!m.ReadOnly && !disabled, field+".recursiveReadOnly", "the mount is writable; add readOnly: true")
	}
	field += ".mountPropagation"
	switch mode := ptr.Deref(m.MountPropagation, corev1.MountPropagationNone); mode {
	case corev1.MountPropagationNone:
	case corev1.MountPropagationHostToContainer, corev1.MountPropagationBidirectional:
		c.unusedIf(!objects.FollowsHost(m), field, "recursiveReadOnly keeps later mounts out")
		if objects.FollowsHost(m) && mode == corev1.MountPropagationBidirectional {
			c.note(field, "Bidirectional acts as HostToContainer: what a command mounts does not reach the host")
		}
	default:
		c.note(field, "%q has no effect; %s", mode, volume.Suggest(string(mode), []string{"None", "HostToContainer"}))
	}
}

const noAttributesClass = "one machine has no VolumeAttributesClasses; use `berth volume limit`"

func (c *checker) unusedInClaim(spec *corev1.PersistentVolumeClaimSpec, field string) {
	c.unusedIf(len(spec.Resources.Limits) > 0, field+".resources.limits", "a volume's size comes from requests.storage")
	c.unusedResources(spec.Resources.Requests, field+".resources.requests")
	c.unusedIf(ptr.Deref(spec.VolumeAttributesClassName, "") != "",
		field+".volumeAttributesClassName", noAttributesClass)
}

func (c *checker) unusedResources(list corev1.ResourceList, field string) {
	for _, name := range slices.Sorted(maps.Keys(list)) {
		c.unusedIf(name != corev1.ResourceStorage, field+"."+string(name), "only storage counts")
	}
}

func (c *checker) unusedInPV(spec *corev1.PersistentVolumeSpec) {
	c.unusedResources(spec.Capacity, "spec.capacity")
	c.unusedIf(ptr.Deref(spec.VolumeAttributesClassName, "") != "", "spec.volumeAttributesClassName", noAttributesClass)
	switch {
	case isRaw(spec):
		const reason = "a volume of mode Block is not mounted"
		c.unusedIf(len(spec.MountOptions) > 0, "spec.mountOptions", reason)
		c.unusedIf(spec.Local != nil && ptr.Deref(spec.Local.FSType, "") != "", "spec.local.fsType", reason)
	case spec.HostPath != nil:
		c.unusedIf(len(spec.MountOptions) > 0, "spec.mountOptions", "a hostPath is bound as it is; use a local volume")
	default:
		c.unusedMountOptions(spec.MountOptions, "spec.mountOptions")
	}
	csi := spec.CSI
	if csi == nil {
		return
	}
	c.unusedAttributes(csi.VolumeAttributes, csi.FSType, "spec.csi")
	used := objects.SecretOf(csi)
	secret := func(name string, ref *corev1.SecretReference) {
		c.unusedIf(ref != nil && !ptr.Equal(ref, used), "spec.csi."+name,
			"a driver gets one Secret, when it mounts: nodePublishSecretRef, or else nodeStageSecretRef, "+
				"which comes first for an encrypted volume")
	}
	secret("nodeStageSecretRef", csi.NodeStageSecretRef)
	secret("nodeExpandSecretRef", csi.NodeExpandSecretRef)
	secret("controllerPublishSecretRef", csi.ControllerPublishSecretRef)
	secret("controllerExpandSecretRef", csi.ControllerExpandSecretRef)
}

func isRaw(spec *corev1.PersistentVolumeSpec) bool {
	return ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock
}

func (c *checker) unusedMountOptions(lists []string, field string) {
	for _, option := range volume.SplitMountOptions(lists...) {
		if mount.HasNoEffect(option) {
			c.note(field, "the option %s has no effect", option)
		}
	}
}

func (c *checker) unusedParameters(parameters map[string]string, field string) {
	for _, warning := range objects.ParameterWarnings(parameters) {
		c.note(field, "%s", warning)
	}
}

// unusedAttributes goes through the attributes of the CSI source at field.
func (c *checker) unusedAttributes(attributes map[string]string, fsType, field string) {
	field += ".volumeAttributes"
	c.unusedParameters(attributes, field)
	for _, key := range objects.ClassOnlyAttributes(attributes) {
		c.note(field+"."+key,
			"has no effect: it is a parameter of a class; for a driver's option, write %s", objects.Attribute(key))
	}
	if other := objects.OverriddenFSType(attributes, fsType); other != "" {
		c.note(field, "the filesystem %s has no effect: the field fsType takes precedence", other)
	}
}

func (c *checker) unusedInClass(class *storagev1.StorageClass) {
	c.unusedIf(len(class.AllowedTopologies) > 0, "allowedTopologies", "new volumes are made on this machine")
	if class.Provisioner == volume.CSIDriver {
		c.unusedParameters(class.Parameters, "parameters")
		c.unusedMountOptions(class.MountOptions, "mountOptions")
		return
	}
	reason := "Berth makes volumes only for the provisioner " + volume.CSIDriver + "; set it in each PersistentVolume"
	c.unusedIf(len(class.MountOptions) > 0, "mountOptions", reason)
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		c.unusedIf(key != volume.ParamWipe, "parameters."+key, reason)
	}
}

// unusedLifecycle notes owner references and finalizers, which in a cluster decide when a claim or a PV is deleted.
func (c *checker) unusedLifecycle(m *metav1.ObjectMeta, field string) {
	c.unusedIf(len(m.OwnerReferences) > 0, field+".ownerReferences", "it is not deleted with its owner")
	for _, name := range m.Finalizers {
		// The finalizers of Kubernetes and of Berth need no note, since Berth gives the same protection without them.
		domain, _, _ := strings.Cut(name, "/")
		if domain != "kubernetes.io" && domain != volume.CSIDriver && !isStorageDomain(domain) {
			c.note(field+".finalizers", "%s has no effect: deletion does not wait for it", name)
		}
	}
}
