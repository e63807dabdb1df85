package host

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A FixedMount is a named volume at a path that the user chose. It is stored as a pod with that one volume, so it
// keeps its claim from being deleted, and is mounted again as any pod is.
type FixedMount struct {
	Pod *corev1.Pod
	// Claim is the name of the volume's claim, and Name is the one that the volume was given.
	Claim, Name string
	Path        string
	// Options are flags of the mount at Path, such as noexec.
	Options  []string
	ReadOnly bool
}

const fixedPodPrefix = "mount-"

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// nameLike turns the end of any text into a short part of an object's name.
func nameLike(text string) string {
	plain := notInNames.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(plain[max(0, len(plain)-40):], "-")
}

// NewPod returns the pod that stands for the mount. Its name follows from the path. Root is the root that makes it.
func (m FixedMount) NewPod(namespace, root string) *corev1.Pod {
	source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: m.Claim, ReadOnly: m.ReadOnly}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace,
			Name:      fixedPodPrefix + nameLike(m.Path) + "-" + volume.Digest(8, m.Path),
			Annotations: map[string]string{
				objects.MountPathKey: m.Path, objects.MountRootKey: root, objects.GivenNameKey: m.Name,
			},
		},
		Spec: corev1.PodSpec{Volumes: []corev1.Volume{
			{Name: nameLike(m.Name), VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}},
		}},
	}
	if len(m.Options) > 0 {
		pod.Annotations[objects.MountFlagsKey] = strings.Join(m.Options, ",")
	}
	return pod
}

// AsFixedMount returns the mount that a pod stands for, if it stands for one.
func AsFixedMount(pod *corev1.Pod) (FixedMount, bool) {
	if !OwnerOf(pod).AtFixedPath() {
		return FixedMount{}, false
	}
	source := pod.Spec.Volumes[0].PersistentVolumeClaim
	return FixedMount{
		Pod:      pod,
		Claim:    source.ClaimName,
		Name:     pod.Annotations[objects.GivenNameKey],
		Path:     pod.Annotations[objects.MountPathKey],
		Options:  volume.SplitMountOptions(pod.Annotations[objects.MountFlagsKey]),
		ReadOnly: source.ReadOnly,
	}, true
}

// FixedMounts lists all fixed mounts, without reading the other pods.
func FixedMounts(tx store.Tx) (mounts []FixedMount, err error) {
	pods, err := tx.PodsWithPrefix(fixedPodPrefix)
	for _, pod := range pods {
		if m, ok := AsFixedMount(pod); ok {
			mounts = append(mounts, m)
		}
	}
	return mounts, err
}

// FixedPaths returns the paths of those pods that are fixed mounts, sorted.
func FixedPaths(pods []*corev1.Pod) (paths []string) {
	for _, pod := range pods {
		if m, ok := AsFixedMount(pod); ok {
			paths = append(paths, m.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Present reports whether something is mounted at the path. If that cannot be told, it assumes so.
func (m FixedMount) Present() bool {
	mounted, err := mount.Is(m.Path)
	return mounted || err != nil
}

// Holds reports whether a path lies inside the mount.
func (m FixedMount) Holds(path string) bool { return path != m.Path && mount.Within(path, m.Path) }

// PodSubject names a pod in messages. A fixed mount goes by its path, since its user never saw the pod.
func PodSubject(pod *corev1.Pod) string {
	if m, ok := AsFixedMount(pod); ok {
		return m.Path
	}
	return store.Pods.Subject(pod)
}
