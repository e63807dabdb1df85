package host

import (
	"context"
	"errors"
	"slices"

	plugin "github.com/docker/go-plugins-helpers/volume"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
		ObjectMeta: metav1.ObjectMeta{Namespace: dockerNamespace, Name: "docker-" + volume.Digest(16, name, id)},
		Spec: corev1.PodSpec{Volumes: []corev1.Volume{{Name: mountedVolume, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimName(name)},
		}}}},
	}
}

// withMount runs f on the stored pod of a mount, or on nil, while no other call can change it.
func (h *Host) withMount(ctx context.Context, podName string, f func(stored *corev1.Pod) error) error {
	turn, err := h.store.Lock(ctx, store.RunLock, podName)
	if err != nil {
		return err
	}
	defer turn.Release()
	stored, err := orNil(store.Pods.Get(h.store.Tx, dockerNamespace, podName))
	if err != nil {
		return err
	}
	return f(stored)
}

func (d docker) Mount(r *plugin.MountRequest) (*plugin.MountResponse, error) {
	d.tidy(r.Name) // what a crashed dockerd left may be in the way of a claim that allows one pod
	pod, reply := mountPod(r.Name, r.ID), new(plugin.MountResponse)
	return reply, d.h.withMount(d.ctx, pod.Name, func(stored *corev1.Pod) (err error) {
		if stored != nil && !d.h.over(stored) {
			if reply.Mountpoint, err = d.h.Path(pod.Namespace, pod.Name, mountedVolume); err != nil {
				return err
			}
			return d.h.saveCount(stored, countOf(stored).afterMount(r.ID, d.dockerd))
		}
		mountCount{}.afterMount(r.ID, d.dockerd).annotate(pod)
		set := manifest.NewSet()
		if err := set.Put(pod); err != nil {
			return err
		}
		return d.h.withPod(d.ctx, set, volume.OwnerDocker, func() (keep bool, err error) {
			reply.Mountpoint, err = d.h.Path(pod.Namespace, pod.Name, mountedVolume)
			return err == nil, err
		})
	})
}

func (d docker) Unmount(r *plugin.UnmountRequest) error {
	podName := mountPod(r.Name, r.ID).Name
	err := d.h.withMount(d.ctx, podName, func(stored *corev1.Pod) error {
		if stored == nil {
			return nil
		}
		return d.h.saveCount(stored, countOf(stored).afterUnmount(d.dockerd))
	})
	if err != nil {
		return err
	}
	if err := d.h.releaseIfAbandoned(d.ctx, podName); err != nil {
		return err
	}
	d.tidy(r.Name) // another mount may have been kept for the container that has ended
	return nil
}

// tidy releases a volume's abandoned mounts. A failure is theirs, not the present call's.
func (d docker) tidy(name string) {
	if err := d.h.releaseAbandonedMounts(d.ctx, claimName(name)); err != nil {
		d.h.to.Note(err.Error())
	}
}

func (h *Host) saveCount(known *corev1.Pod, count mountCount) error {
	defer h.Node.Store.Announce()
	return h.store.Update(func(tx store.Tx) error {
		pod, err := store.Pods.Get(tx, known.Namespace, known.Name)
		if err != nil {
			return err
		}
		count.annotate(pod)
		return store.Pods.Put(tx, pod)
	})
}

func (h *Host) releaseAbandonedMounts(ctx context.Context, claim string) error {
	pods, err := h.store.PodsUsing(dockerNamespace, claim)
	if err != nil {
		return err
	}
	return each(pods, func(pod *corev1.Pod) error {
		if ownerOf(pod) != volume.OwnerDocker || !countOf(pod).abandoned() {
			return nil
		}
		return h.releaseIfAbandoned(ctx, pod.Name)
	})
}

func (h *Host) releaseIfAbandoned(ctx context.Context, podName string) error {
	return h.withMount(ctx, podName, func(pod *corev1.Pod) error {
		if pod == nil || !countOf(pod).abandoned() {
			return nil
		}
		if running, err := h.containerMayRun(pod); running || err != nil {
			return err
		}
		return h.change(ctx, func() error {
			if err := h.deletePod(ctx, pod.Namespace, pod.Name, volume.OwnerDocker); !errors.Is(err, errAbsent) {
				return err
			}
			return nil
		})
	})
}

// containerMayRun reports whether more containers have a mount's storage than the
// volume's other uses account for. The kernel does not say which container is whose.
func (h *Host) containerMayRun(pod *corev1.Pod) (bool, error) {
	records, err := h.store.VolumesOfPod(string(pod.UID))
	own := usesOf(pod, records)[mountedVolume]
	if err != nil || pod.DeletionTimestamp != nil || !node.Live(own) {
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
		if has, err := h.accountsForContainer(u, i < slices.Index(uses, own)); err != nil {
			return false, err
		} else if has {
			others++
		}
	}
	containers, err := table.Containers(own.Target)
	return containers > others, err
}

// accountsForContainer reports whether a use stands for a container or a `berth run`
// command. Of abandoned mounts the older ones do, so that never all of them give way.
func (h *Host) accountsForContainer(u *store.Use, older bool) (bool, error) {
	if u.Released || u.Owner != volume.OwnerDocker {
		return !u.Released && u.Owner == volume.OwnerRun, nil
	}
	pod, err := orNil(store.Pods.Get(h.store.Tx, u.Pod.Namespace, u.Pod.Name))
	return pod != nil && (older || !countOf(pod).abandoned()), err
}
