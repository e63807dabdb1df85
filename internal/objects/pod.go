package objects

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/opencontainers/selinux/go-selinux"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// A Source is a volume as an object describes it.
type Source struct {
	volume.Spec
	// Secret is nil if the driver gets none. An empty namespace means the pod's.
	Secret *corev1.SecretReference
}

// PodOf returns a pod's identity.
func PodOf(pod *corev1.Pod) volume.Pod {
	return volume.Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID),
		ServiceAccount: cmp.Or(pod.Spec.ServiceAccountName, "default"),
	}
}

// Supported reports whether Berth provides a pod's volume. Like kubelet, it does not wait for the ConfigMap or the
// Secret of a volume that no container mounts.
func Supported(pod *corev1.Pod, v *corev1.Volume) bool {
	if AsProjected(v) != nil {
		return IsMounted(pod, v.Name)
	}
	_, inline := FromPod(&corev1.Pod{}, v)
	return inline || v.PersistentVolumeClaim != nil || v.Ephemeral != nil
}

// IsMounted reports whether any container mounts the pod's volume of that name.
func IsMounted(pod *corev1.Pod, name string) bool {
	mounts := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name })
	}
	return slices.ContainsFunc(pod.Spec.Containers, mounts) || slices.ContainsFunc(pod.Spec.InitContainers, mounts)
}

// SourceNames lists the fields that are set in a volume source.
func SourceNames[S corev1.VolumeSource | corev1.PersistentVolumeSource | corev1.VolumeProjection](
	source S,
) []string {
	var fields map[string]json.RawMessage
	data, _ := json.Marshal(source) // Plain data always encodes.
	_ = json.Unmarshal(data, &fields)
	return slices.Sorted(maps.Keys(fields))
}

// ClaimName returns the claim behind a pod's volume, or "" if it has none.
func ClaimName(pod *corev1.Pod, v *corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return pod.Name + "-" + v.Name
	}
	return ""
}

// FromPod translates an inline volume. It returns false for any other.
func FromPod(pod *corev1.Pod, v *corev1.Volume) (Source, bool) {
	var s Source
	var secret *corev1.LocalObjectReference
	switch {
	case v.FlexVolume != nil:
		f := v.FlexVolume
		s.Spec = volume.Spec{Driver: f.Driver, FSType: f.FSType, Options: f.Options, ReadOnly: f.ReadOnly}
		secret = f.SecretRef
	case v.CSI != nil && v.CSI.Driver == volume.CSIDriver:
		s.Spec, secret = FromAttributes(v.CSI.VolumeAttributes), v.CSI.NodePublishSecretRef
		s.FSType, s.ReadOnly = cmp.Or(ptr.Deref(v.CSI.FSType, ""), s.FSType), ptr.Deref(v.CSI.ReadOnly, false)
	case v.NFS != nil:
		s.Spec = fromNFS(v.NFS)
	case v.HostPath != nil:
		s.Spec = fromHostPath(v.HostPath)
	case v.EmptyDir != nil:
		s.Spec = fromEmptyDir(v.EmptyDir)
	case AsProjected(v) != nil:
		s.Spec = volume.Spec{Driver: volume.Projected, ReadOnly: true}
	default:
		return s, false
	}
	if secret != nil && secret.Name != "" {
		s.Secret = &corev1.SecretReference{Name: secret.Name}
	}
	owner := PodOf(pod)
	s.ID, s.Name, s.Pod = volume.InlineID(owner, v.Name), v.Name, &owner
	return s, true
}

func fromEmptyDir(e *corev1.EmptyDirVolumeSource) volume.Spec {
	spec := volume.Spec{Driver: volume.EmptyDir, Options: map[string]string{}}
	limited := e.SizeLimit != nil && e.SizeLimit.Sign() > 0
	if limited {
		spec.Size = e.SizeLimit.Value()
	}
	if e.Medium != corev1.StorageMediumDefault {
		spec.Options["medium"] = string(e.Medium)
	} else if limited {
		spec.Driver = volume.Bounded
	}
	return spec
}

func fromNFS(n *corev1.NFSVolumeSource) volume.Spec {
	return volume.Spec{
		Driver:   volume.NFS,
		ReadOnly: n.ReadOnly,
		Options:  map[string]string{"server": n.Server, "share": n.Path},
	}
}

func fromHostPath(h *corev1.HostPathVolumeSource) volume.Spec {
	return volume.Spec{
		Driver:  volume.HostPath,
		Options: map[string]string{volume.OptionPath: h.Path, "type": string(ptr.Deref(h.Type, ""))},
	}
}

// UseFor returns what a pod's security context asks of each of its volumes.
func UseFor(pod *corev1.Pod) volume.Use {
	use := volume.Use{Pod: PodOf(pod)}
	if sc := pod.Spec.SecurityContext; sc != nil {
		use.FSGroup = sc.FSGroup
		use.FSGroupOnRootMismatch = ptr.Deref(sc.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch
		use.SELinuxLabel = fileLabel(sc.SELinuxOptions)
	}
	return use
}

// BindOptions returns those of a container's bindMountOptions that Kubernetes allows.
func BindOptions(m corev1.VolumeMount) []string {
	return slices.DeleteFunc(slices.Clone(m.BindMountOptions), func(option string) bool {
		return option != "noexec" && option != "nodev" && option != "nosuid"
	})
}

// FollowsHost reports whether a container sees what the host later mounts in a volume.
// Such a mount would be writable, so one that must be read-only throughout does not.
func FollowsHost(m corev1.VolumeMount) bool {
	recursive := ptr.Deref(m.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled
	if m.ReadOnly && recursive {
		return false
	}
	mode := ptr.Deref(m.MountPropagation, corev1.MountPropagationNone)
	return mode == corev1.MountPropagationHostToContainer || mode == corev1.MountPropagationBidirectional
}

// fileLabel returns the SELinux label for containers' files at the pod's level, or "" if nothing is labelled.
func fileLabel(options *corev1.SELinuxOptions) string {
	if options == nil || options.Level == "" || !selinux.GetEnabled() {
		return ""
	}
	label := func(fileType string) string { return "system_u:object_r:" + fileType + ":" + options.Level }
	// Policies differ in what they call that type.
	for _, fileType := range []string{"container_file_t", "svirt_sandbox_file_t", "svirt_lxc_file_t", "svirt_image_t"} {
		if selinux.SecurityCheckContext(label(fileType)) == nil {
			return label(fileType)
		}
	}
	return label("container_file_t") // The mount will report that the label is invalid.
}

// UsesClaim reports whether one of a pod's volumes is the named claim of its namespace.
func UsesClaim(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return ClaimName(pod, &v) == claim })
}

// ClaimNames returns the names of a pod's claims, each once.
func ClaimNames(pod *corev1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		if name := ClaimName(pod, &v); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// SchedulerRefusal returns the condition that says why a pod has no node, or the zero value.
func SchedulerRefusal(pod *corev1.Pod) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status != corev1.ConditionTrue {
			return c
		}
	}
	return corev1.PodCondition{}
}
