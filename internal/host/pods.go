package host

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// OwnerOf says through which command a pod was created.
func OwnerOf(pod *corev1.Pod) volume.Owner { return volume.Owner(pod.Annotations[objects.OwnerKey]) }

// PodTerminated reports whether a pod is deleted or has lost its owner, so that its volumes are to be released.
func (h *Host) PodTerminated(pod *corev1.Pod) bool {
	owner := OwnerOf(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		return true
	case owner.Lasts(), h.Store.Locked(store.RunLock, string(pod.UID)):
		return false
	case owner == volume.OwnerRun: // A `berth run` holds that lock for as long as it lives.
		return true
	}
	// Nobody tells Berth of the containers or the mounts from fstab that a reboot has ended, so mounts that have gone
	// are the only sign.
	return !h.PodReady(pod)
}

// PodReady reports whether all of a pod's volumes are mounted. If the store cannot be read, they count as mounted.
func (h *Host) PodReady(pod *corev1.Pod) bool {
	if m, ok := AsFixedMount(pod); ok && !m.Present() {
		return false
	}
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	if err != nil {
		h.NoteStoreFailure(err)
		return true
	}
	uses := UsesOf(pod, records)
	isMissing := func(v *corev1.Volume) bool { return !node.IsPublished(uses[v.Name]) }
	return !slices.ContainsFunc(SupportedVolumes(pod), isMissing)
}

// SupportedVolumes lists those of a pod's volumes that Berth can provide.
func SupportedVolumes(pod *corev1.Pod) (volumes []*corev1.Volume) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; objects.Supported(pod, v) {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// VolumeNamed returns one of a pod's volumes, or nil.
func VolumeNamed(pod *corev1.Pod, name string) *corev1.Volume {
	if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return &pod.Spec.Volumes[i]
	}
	return nil
}

// UsesOf picks a pod's uses out of volume records, by the pod's names for the volumes. A use that is still wanted
// takes precedence over a released one of the same name.
func UsesOf(pod *corev1.Pod, records []*store.Volume) map[string]*store.Use {
	uses := map[string]*store.Use{}
	for _, record := range records {
		for _, u := range record.Uses {
			if u.Pod.UID == string(pod.UID) && (uses[u.Name] == nil || !u.Released) {
				uses[u.Name] = u
			}
		}
	}
	return uses
}

// UseFor returns what a pod's own fields say about a use of one of its volumes.
func UseFor(pod *corev1.Pod, v *corev1.Volume) volume.Use {
	use := objects.UseFor(pod)
	use.Name, use.Owner = v.Name, OwnerOf(pod)
	use.ReadOnly = v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
	// If every container's mount is read-only, so is the machine's. A subPath counts as writing, as it may be created.
	mounts, writers := 0, 0
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, m := range container.VolumeMounts {
			if m.Name == v.Name {
				mounts++
				if !m.ReadOnly || m.SubPath != "" {
					writers++
				}
			}
		}
	}
	use.ReadOnlyTarget = mounts > 0 && writers == 0
	return use
}
