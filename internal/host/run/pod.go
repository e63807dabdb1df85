package run

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// podToRun returns the set's one pod, with the named volumes added. It adds a pod to a set that has none: that of
// the set's workload, or else an empty one.
func podToRun(h *host.Host, opts Options) (*corev1.Pod, error) {
	set := opts.Set
	// With -v, the files of a whole application may be given just for their claims.
	onlyForClaims := set.Workloads() > 1 && len(opts.Volumes) > 0
	switch {
	case len(set.Pods) == 0 && set.Workloads() > 0 && !onlyForClaims:
		if err := addWorkloadPod(h, set); err != nil {
			return nil, err
		}
	case len(set.Pods) > 1:
		return nil, fmt.Errorf("run takes one pod, and the files have %d; use `berth apply` for several", len(set.Pods))
	case len(set.Pods) == 0 && len(opts.Volumes) == 0:
		lines := append(slices.Clone(set.Notes),
			"run needs a Pod, a Deployment, a StatefulSet, a DaemonSet or a Job (-f FILE), or a volume (-v NAME:PATH)")
		return nil, errors.New(strings.Join(lines, "\n"))
	case len(set.Pods) == 0:
		empty := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: opts.Namespace, GenerateName: "run-"}}
		if err := set.Put(empty); err != nil {
			return nil, err
		}
	}
	pod := set.Pods[0]
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []corev1.Container{{Name: "main"}}
	}
	for _, text := range opts.Volumes {
		v, err := parseVolumeFlag(text)
		if err != nil {
			return nil, err
		}
		if host.IsSnapshotName(v.claim) {
			s, err := host.FindSnapshot(h.Store.Tx, pod.Namespace, v.claim)
			if err != nil {
				return nil, err
			}
			v.addTo(pod, s.Of.Block)
			continue
		}
		v.claim = h.ClaimCalled(pod.Namespace, v.claim)
		block, err := isRawDevice(h, set, pod.Namespace, v.claim)
		if err != nil {
			return nil, err
		}
		v.addTo(pod, block)
	}
	return pod, nil
}

// addWorkloadPod adds the pod of the set's workload. As in Kubernetes, a claim template does not change a claim that
// has its volume already.
func addWorkloadPod(h *host.Host, set *manifest.Set) error {
	claims, err := set.AddWorkloadPod()
	if err != nil {
		return err
	}
	for _, claim := range claims {
		old, err := store.OrNil(store.Claims.Get(h.Store.Tx, claim.Namespace, claim.Name))
		if err != nil {
			return err
		} else if old == nil || old.Status.Phase == corev1.ClaimPending {
			continue
		}
		set.Claims = slices.DeleteFunc(set.Claims, func(c *corev1.PersistentVolumeClaim) bool { return c == claim })
		if size := objects.Request(claim); size > objects.Request(old) {
			set.Notes = append(set.Notes, fmt.Sprintf("%s keeps its size of %s, since a template makes only new "+
				"claims; run `berth volume grow %s --size %s`", store.Claims.Subject(old),
				volume.FormatSize(objects.Request(old)), old.Name, claim.Spec.Resources.Requests.Storage()))
		}
	}
	return nil
}

// A volumeFlag is one -v NAME:PATH[:ro].
type volumeFlag struct {
	claim, path string
	readOnly    bool
}

func parseVolumeFlag(text string) (v volumeFlag, err error) {
	name, rest, _ := strings.Cut(text, ":")
	path, mode, _ := strings.Cut(rest, ":")
	switch {
	case name == "" || strings.Contains(name, "/") || !filepath.IsAbs(path) || filepath.Clean(path) == "/":
		return v, fmt.Errorf("-v %q: write a volume's name and an absolute path, "+
			"such as data:/data or data:/data:ro", text)
	case mode != "" && mode != "ro" && mode != "rw":
		return v, fmt.Errorf("-v %q: the mode %q is neither ro nor rw", text, mode)
	case mode == "rw" && host.IsSnapshotName(name):
		return v, fmt.Errorf("-v %q: a snapshot is read-only; `berth volume create NAME --from %s` makes a copy "+
			"that can be written", text, name)
	}
	return volumeFlag{name, path, mode == "ro" || host.IsSnapshotName(name)}, nil
}

// addTo gives the volume to the pod's first container, as a device or as a mount.
func (v volumeFlag) addTo(pod *corev1.Pod, block bool) {
	name := strings.ReplaceAll(v.claim, "@", "-at-")
	if host.VolumeNamed(pod, name) != nil {
		name += "-" + strings.ToLower(rand.Text()[:6])
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: v.claim, ReadOnly: v.readOnly},
	}})
	if c := &pod.Spec.Containers[0]; block {
		c.VolumeDevices = append(c.VolumeDevices, corev1.VolumeDevice{Name: name, DevicePath: v.path})
	} else {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: v.path, ReadOnly: v.readOnly})
	}
}

// isRawDevice reports whether a claim has volumeMode Block. The set is applied later, so its claims take precedence.
func isRawDevice(h *host.Host, set *manifest.Set, namespace, name string) (bool, error) {
	claim, err := store.OrNil(store.Claims.Get(h.Store.Tx, namespace, name))
	for _, given := range set.Claims {
		if given.Namespace == namespace && given.Name == name {
			claim = given
		}
	}
	return claim != nil && objects.IsBlock(claim.Spec.VolumeMode), err
}

// unseenVolumes names the volumes that other containers mount and the first does not.
func unseenVolumes(pod *corev1.Pod) (unseen []string) {
	names := func(c corev1.Container) (names []string) {
		for _, m := range c.VolumeMounts {
			names = append(names, m.Name)
		}
		for _, d := range c.VolumeDevices {
			names = append(names, d.Name)
		}
		return names
	}
	seen := names(pod.Spec.Containers[0])
	for _, other := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers[1:]) {
		for _, name := range names(other) {
			if !slices.Contains(seen, name) && !slices.Contains(unseen, name) {
				unseen = append(unseen, name)
			}
		}
	}
	return unseen
}
