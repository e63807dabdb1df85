package objects

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// fitToMounts prepares a projection for the mounts that `berth run` makes of it, which are those of the pod's first
// container. The volume is read-only by then, so it must bring each directory that those mounts need. If it is
// incomplete, a subPath that it lacks is an empty directory, as under kubelet.
func fitToMounts(p *volume.Projection, pod *corev1.Pod, name string, incomplete bool) error {
	if len(pod.Spec.Containers) == 0 {
		return nil
	}
	container := &pod.Spec.Containers[0]
	for _, m := range container.VolumeMounts {
		sub := path.Clean(m.SubPath)
		_, isFile := p.Files[sub]
		switch {
		case m.Name != name, isFile:
		case sub == ".":
			fitToInnerMounts(p, pod, path.Clean("/"+m.MountPath))
		case p.HasDir(sub):
			p.Pinned = true
		case incomplete && isFree(p, sub):
			p.Dirs = append(p.Dirs, sub)
		default:
			return volume.Errorf(volume.ErrNotFound, "it has no file for the subPath %q; %s",
				m.SubPath, volume.Suggest(sub, p.Paths()))
		}
	}
	return nil
}

// fitToInnerMounts provides for the mounts below dir, at which the whole projection is mounted. Where it cannot bring
// the mount point, that is made among the files or in a copy of the top directory, and neither survives an update.
func fitToInnerMounts(p *volume.Projection, pod *corev1.Pod, dir string) {
	container := &pod.Spec.Containers[0]
	for _, m := range container.VolumeMounts {
		inner, inside := strings.CutPrefix(path.Clean("/"+m.MountPath), dir+"/")
		isHostPath := func(v corev1.Volume) bool { return v.Name == m.Name && v.HostPath != nil }
		mayBeFile := m.SubPath != "" || slices.ContainsFunc(pod.Spec.Volumes, isHostPath)
		if inside && !mayBeFile && isFree(p, inner) {
			p.Dirs = append(p.Dirs, inner)
		} else if inside {
			p.Pinned = true
		}
	}
	for _, d := range container.VolumeDevices {
		p.Pinned = p.Pinned || strings.HasPrefix(path.Clean("/"+d.DevicePath), dir+"/")
	}
}

// isFree reports whether a directory can be added without hiding any of the files.
func isFree(p *volume.Projection, dir string) bool {
	top, _, _ := strings.Cut(dir, "/")
	_, isFile := p.Files[top]
	return !isFile && !p.HasDir(top) && volume.CheckFilePath(dir) == nil
}
