package reconcile

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file mounts the volumes that show ConfigMaps, Secrets and a pod's fields, and keeps their files up to date.

// mountProjection mounts such a volume, or updates it if it is mounted. One that is mounted goes on working while an
// object is missing, so that wait is only noted.
func mountProjection(
	ctx context.Context, h *host.Host, pod *corev1.Pod, v *corev1.Volume, source objects.Source, use volume.Use,
) error {
	published, err := updateProjection(ctx, h, pod, v)
	if !published && err == nil {
		if use.Projection, err = project(h, pod, v); err != nil {
			return err
		}
		if err := publish(ctx, h, pod, v, source, use); err != nil {
			return err
		}
		// A command that has changed an object since it was read here has found nothing to update.
		_, err = updateProjection(ctx, h, pod, v)
	}
	if errors.Is(err, host.ErrWaiting) {
		return h.NoteIfWaiting(host.About(store.Pods.Subject(pod), aboutVolume(v, err)))
	}
	return err
}

// updateProjection updates a volume, if it is mounted. It does not need the pod's lock, so a stuck volume of the same
// pod does not delay it.
func updateProjection(ctx context.Context, h *host.Host, known *corev1.Pod, v *corev1.Volume) (bool, error) {
	id := volume.InlineID(objects.PodOf(known), v.Name)
	published, err := h.Node.Update(ctx, id, func() (*volume.Projection, error) {
		pod, err := host.Reread(h.Store.Tx, store.Pods, known) // Its labels may have changed.
		if err != nil {
			return nil, err
		} else if pod == nil {
			pod = known
		}
		return project(h, pod, v)
	})
	if errors.Is(err, volume.ErrInUse) {
		err = host.Waitingf("%w", err)
	}
	return published, err
}

func project(h *host.Host, pod *corev1.Pod, v *corev1.Volume) (*volume.Projection, error) {
	projection, err := objects.Projector{
		Read:     func(ref objects.DataRef) (map[string][]byte, error) { return readData(h, ref) },
		Capacity: func(name corev1.ResourceName) (int64, error) { return capacity(h, name) },
	}.Project(pod, v)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, host.Waitingf("%w", err)
	}
	return projection, err
}

func readData(h *host.Host, ref objects.DataRef) (map[string][]byte, error) {
	if ref.Kind == objects.SecretKind {
		return readSecret(h, &corev1.SecretReference{Name: ref.Name}, ref.Namespace)
	}
	configMap, err := store.ConfigMaps.Get(h.Store.Tx, ref.Namespace, ref.Name)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, fmt.Errorf("%w; apply it", err)
	} else if err != nil {
		return nil, err
	}
	return objects.ConfigMapData(configMap), nil
}

// capacity returns the machine's processors, its memory, or the size of the root's filesystem.
func capacity(h *host.Host, name corev1.ResourceName) (int64, error) {
	switch name {
	case corev1.ResourceCPU:
		return int64(runtime.NumCPU()), nil
	case corev1.ResourceMemory:
		var info unix.Sysinfo_t
		err := unix.Sysinfo(&info)
		return int64(info.Totalram) * int64(info.Unit), err
	default:
		usage, err := h.Node.Inspect.UsageAt(h.Config.Root)
		return usage.Bytes, err
	}
}

// projections lists a pod's volumes that show objects or the pod's fields.
func projections(pod *corev1.Pod) []*corev1.Volume {
	isOther := func(v *corev1.Volume) bool { return objects.AsProjected(v) == nil }
	return slices.DeleteFunc(host.SupportedVolumes(pod), isOther)
}

func updateProjections(ctx context.Context, h *host.Host, pod *corev1.Pod, volumes []*corev1.Volume) error {
	return host.About(store.Pods.Subject(pod), host.Each(volumes, func(v *corev1.Volume) error {
		_, err := updateProjection(ctx, h, pod, v)
		return aboutVolume(v, err)
	}))
}

// DataChanged updates the mounted volumes that show any of these objects, which have been applied or deleted.
func DataChanged(ctx context.Context, h *host.Host, changed []objects.DataRef) error {
	pods, err := PodsShowing(h, changed)
	if err != nil {
		return err
	}
	return host.Each(pods, func(pod *corev1.Pod) error {
		unaffected := func(v *corev1.Volume) bool { return !shows(pod, v, changed) }
		return host.Each(slices.DeleteFunc(projections(pod), unaffected), func(v *corev1.Volume) error {
			return h.NoteIfWaiting(updateProjections(ctx, h, pod, []*corev1.Volume{v}))
		})
	})
}

// PodsShowing reads the pods that have a volume which shows any of these objects.
func PodsShowing(h *host.Host, refs []objects.DataRef) (pods []*corev1.Pod, err error) {
	searched := map[string]bool{}
	for _, ref := range refs {
		if searched[ref.Namespace] {
			continue
		}
		searched[ref.Namespace] = true
		found, err := h.Store.PodsShowingData(ref.Namespace)
		if err != nil {
			return nil, err
		}
		for _, pod := range found {
			if slices.ContainsFunc(projections(pod), func(v *corev1.Volume) bool { return shows(pod, v, refs) }) {
				pods = append(pods, pod)
			}
		}
	}
	return pods, nil
}

func shows(pod *corev1.Pod, v *corev1.Volume, refs []objects.DataRef) bool {
	isWanted := func(ref objects.DataRef) bool { return slices.Contains(refs, ref) }
	return slices.ContainsFunc(objects.DataRefs(pod, v), isWanted)
}

// ProjectionChecks returns the check that a pod's files are up to date. They are not if a command was killed after it
// had stored an object.
func ProjectionChecks(h *host.Host, pod *corev1.Pod) []Task {
	if len(projections(pod)) == 0 {
		return nil
	}
	run := func(ctx context.Context) error { return updateProjections(ctx, h, pod, projections(pod)) }
	// This lock is never taken, so the check does not depend on the pod's other volumes.
	return []Task{{store.Pods.Subject(pod), store.VolumeLock, string(pod.UID), run}}
}
