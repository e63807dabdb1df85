package docker

import (
	"context"
	"errors"
	"slices"

	plugin "github.com/docker/go-plugins-helpers/volume"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/remove"
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A mount by Docker or Podman is released once two things hold: its caller owes no
// Unmount for it, and the kernel shows that its container is gone. Neither is enough
// alone. A container that is starting has no mount yet, and one that outlived its
// dockerd is in nobody's count.

// mountedVolume is the name of the one volume of a mount's pod.
const mountedVolume = "data"

// mountPod returns the pod that stands for one caller's mount of a volume.
func mountPod(name, id string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: host.DockerNamespace, Name: "docker-" + volume.Digest(16, name, id)},
		Spec: corev1.PodSpec{
			// A level without categories is the one that every container may use, as after `docker run -v ...:z`.
			SecurityContext: &corev1.PodSecurityContext{SELinuxOptions: &corev1.SELinuxOptions{Level: "s0"}},
			Volumes: []corev1.Volume{{Name: mountedVolume, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: host.ClaimNameFor(name)},
			}}},
		},
	}
}

// withMount calls f with the stored pod of a mount, or with nil, while no other call can change that pod.
func withMount(ctx context.Context, h *host.Host, podName string, f func(stored *corev1.Pod) error) error {
	turn, err := h.Store.Lock(ctx, store.RunLock, podName)
	if err != nil {
		return err
	}
	defer turn.Release()
	stored, err := store.OrNil(store.Pods.Get(h.Store.Tx, host.DockerNamespace, podName))
	if err != nil {
		return err
	}
	return f(stored)
}

func (c call) mount(r *plugin.MountRequest) (*plugin.MountResponse, error) {
	c.releaseAbandoned(r.Name) // What a crashed dockerd left may be in the way of a claim that allows one pod.
	pod, reply := mountPod(r.Name, r.ID), new(plugin.MountResponse)
	return reply, withMount(c.ctx, c.h, pod.Name, func(stored *corev1.Pod) (err error) {
		if stored != nil && !c.h.PodTerminated(stored) {
			if reply.Mountpoint, err = view.Path(c.h, pod.Namespace, pod.Name, mountedVolume); err != nil {
				return err
			}
			return saveCount(c.h, stored, countOf(stored).afterMount(r.ID, c.dockerd))
		}
		mountCount{}.afterMount(r.ID, c.dockerd).annotate(pod)
		set := manifest.NewSet()
		if err := set.Put(pod); err != nil {
			return err
		}
		return apply.WithPod(c.ctx, c.h, set, volume.OwnerDocker, func() (keep bool, err error) {
			reply.Mountpoint, err = view.Path(c.h, pod.Namespace, pod.Name, mountedVolume)
			return err == nil, err
		})
	})
}

func (c call) unmount(r *plugin.UnmountRequest) error {
	podName := mountPod(r.Name, r.ID).Name
	err := withMount(c.ctx, c.h, podName, func(stored *corev1.Pod) error {
		if stored == nil {
			return nil
		}
		return saveCount(c.h, stored, countOf(stored).afterUnmount(c.dockerd))
	})
	if err != nil {
		return err
	}
	if err := releaseIfAbandoned(c.ctx, c.h, podName); err != nil {
		return err
	}
	c.releaseAbandoned(r.Name) // Another mount may have been kept for the container that has now ended.
	return nil
}

// releaseAbandoned releases a volume's abandoned mounts. A failure is only noted, since it is not this call's.
func (c call) releaseAbandoned(name string) {
	if err := releaseAbandonedMounts(c.ctx, c.h, host.ClaimNameFor(name)); err != nil {
		c.h.Report.Note(err.Error())
	}
}

func saveCount(h *host.Host, known *corev1.Pod, count mountCount) error {
	defer h.Store.NotifyChanged()
	return h.Store.Update(func(tx store.Tx) error {
		pod, err := store.Pods.Get(tx, known.Namespace, known.Name)
		if err != nil {
			return err
		}
		count.annotate(pod)
		return store.Pods.Put(tx, pod)
	})
}

func releaseAbandonedMounts(ctx context.Context, h *host.Host, claim string) error {
	pods, err := h.Store.PodsUsing(host.DockerNamespace, claim)
	if err != nil {
		return err
	}
	return host.Each(pods, func(pod *corev1.Pod) error {
		if host.OwnerOf(pod) != volume.OwnerDocker || !countOf(pod).abandoned() {
			return nil
		}
		return releaseIfAbandoned(ctx, h, pod.Name)
	})
}

func releaseIfAbandoned(ctx context.Context, h *host.Host, podName string) error {
	return withMount(ctx, h, podName, func(pod *corev1.Pod) error {
		if pod == nil || !countOf(pod).abandoned() {
			return nil
		}
		if running, err := containerMayRun(h, pod); running || err != nil {
			return err
		}
		return reconcile.Change(ctx, h, func() error {
			err := remove.Pod(ctx, h, pod.Namespace, pod.Name, volume.OwnerDocker)
			if errors.Is(err, remove.ErrAbsent) {
				return nil
			}
			return err
		})
	})
}

// containerMayRun reports whether more containers have a mount's storage than the
// volume's other uses account for. The kernel does not say which container is whose.
func containerMayRun(h *host.Host, pod *corev1.Pod) (bool, error) {
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	own := host.UsesOf(pod, records)[mountedVolume]
	if err != nil || pod.DeletionTimestamp != nil || !node.IsPublished(own) {
		return false, err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return false, err
	}
	others, uses := 0, records[0].Uses
	for i, u := range uses {
		if u == own || !table.Place(u.Target).Same(table.Place(own.Target)) {
			continue
		}
		if has, err := accountsForContainer(h, u, i < slices.Index(uses, own)); err != nil {
			return false, err
		} else if has {
			others++
		}
	}
	containers, err := table.Containers(own.Target)
	return containers > others, err
}

// accountsForContainer reports whether a use stands for a container or a `berth run`
// command. Of several abandoned mounts the older ones do. Otherwise all of them would be released while one
// container still runs.
func accountsForContainer(h *host.Host, u *store.Use, older bool) (bool, error) {
	if u.Released || u.Owner != volume.OwnerDocker {
		return !u.Released && u.Owner == volume.OwnerRun, nil
	}
	pod, err := store.OrNil(store.Pods.Get(h.Store.Tx, u.Pod.Namespace, u.Pod.Name))
	return pod != nil && (older || !countOf(pod).abandoned()), err
}

// Checks returns the check that releases a mount which may be abandoned without any further call. It returns nothing
// for any other pod.
func Checks(h *host.Host, pod *corev1.Pod) []reconcile.Task {
	if host.OwnerOf(pod) != volume.OwnerDocker || !countOf(pod).mayBeAbandoned() {
		return nil
	}
	name := pod.Name
	release := func(ctx context.Context) error { return releaseIfAbandoned(ctx, h, name) }
	return []reconcile.Task{{Subject: store.Pods.Subject(pod), Scope: store.RunLock, Name: name, Run: release}}
}
