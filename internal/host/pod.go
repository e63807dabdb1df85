package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func ownerOf(pod *corev1.Pod) volume.Owner { return volume.Owner(pod.Annotations[objects.OwnerKey]) }

// over reports whether a pod is deleted, or has lost its owner.
func (h *Host) over(pod *corev1.Pod) bool {
	switch {
	case pod.DeletionTimestamp != nil:
		return true
	case ownerOf(pod) == volume.OwnerApply, h.store.Locked(store.RunLock, string(pod.UID)):
		return false
	}
	// Docker does not unmount for the containers that a reboot ended.
	return ownerOf(pod) == volume.OwnerRun || !h.ready(pod)
}

// ready reports whether all of a pod's volumes are mounted. When in doubt, they are.
func (h *Host) ready(pod *corev1.Pod) bool {
	records, err := h.store.VolumesOfPod(string(pod.UID))
	h.noteStoreFailure(err)
	uses := usesOf(pod, records)
	return err != nil ||
		!slices.ContainsFunc(wanted(pod), func(v *corev1.Volume) bool { return !node.Live(uses[v.Name]) })
}

// wanted lists the pod's volumes that are Berth's.
func wanted(pod *corev1.Pod) (volumes []*corev1.Volume) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; objects.Supported(v) {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// usesOf picks a pod's uses out of volume records, by the pod's names for them.
func usesOf(pod *corev1.Pod, records []*store.Volume) map[string]*store.Use {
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

// settlePod mounts a pod's volumes, or releases them if the pod is over.
func (h *Host) settlePod(ctx context.Context, known *corev1.Pod) (err error) {
	defer func() { err = about(store.Pods.Subject(known), err) }()
	held, err := h.store.Lock(ctx, store.PodLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	pod, err := orNil(store.Pods.Get(h.store.Tx, known.Namespace, known.Name))
	if pod == nil || pod.UID != known.UID {
		return err
	}
	if h.over(pod) {
		err = h.releasePod(ctx, pod)
	} else {
		err = join(
			h.release(ctx, pod, func(u *store.Use) bool { return volumeNamed(pod, u.Name) == nil }),
			each(
				wanted(pod),
				func(v *corev1.Volume) error { return about(fmt.Sprintf("volume %q", v.Name), h.mount(ctx, pod, v)) },
			),
		)
	}
	errReport := h.reportPod(pod, err)
	if err == nil {
		return errReport
	}
	h.noteStoreFailure(errReport)
	return err
}

func (h *Host) reportPod(pod *corev1.Pod, outcome error) error {
	var status corev1.PodStatus
	if outcome != nil {
		status.Reason, status.Message = reasonFor(outcome), outcome.Error()
	} else if pod.Status.Message == "" {
		return nil
	}
	return h.store.Update(func(tx store.Tx) error {
		now, err := orNil(store.Pods.Get(tx, pod.Namespace, pod.Name))
		if now != nil && now.UID == pod.UID {
			now.Status = status
			err = store.Pods.Put(tx, now)
		}
		if err != nil || outcome == nil {
			return err
		}
		reason := "FailedMount"
		if pod.DeletionTimestamp != nil {
			reason = "FailedUnmount"
		}
		return tx.AddEvent(
			store.Event{Subject: store.Pods.Subject(pod), Warning: true, Reason: reason, Message: status.Message},
		)
	})
}

// useFor returns what the pod's own fields say about a use of one of its volumes.
func useFor(pod *corev1.Pod, v *corev1.Volume) volume.Use {
	use := objects.UseFor(pod)
	use.Name, use.Owner = v.Name, ownerOf(pod)
	use.ReadOnly = v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
	// If every mount is read-only, so is the host's. A subPath may need creating.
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
	use.Sealed = mounts > 0 && writers == 0
	return use
}

func (h *Host) mount(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) error {
	use := useFor(pod, v)
	source, inline := objects.FromPod(pod, v)
	var claim *corev1.PersistentVolumeClaim
	var err error
	if !inline {
		if claim, source, err = h.resolveClaim(ctx, pod, v); err != nil {
			return err
		}
		use.Exclusive = slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
		use.ReadOnly = use.ReadOnly ||
			slices.Equal(claim.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	}
	use.ReadOnly = use.ReadOnly || source.ReadOnly
	use.Target = h.target(pod, v, source.Spec)
	if use.Secrets, err = h.secrets(source.Secret, pod.Namespace); err != nil {
		return err
	}
	// The volume may have been changed before it was ever mounted.
	if err := h.release(
		ctx,
		pod,
		func(u *store.Use) bool { return u.Name == v.Name && u.Target != use.Target && !u.Served },
	); err != nil {
		return err
	}
	err = h.Node.Publish(ctx, source.Spec, use)
	if errors.Is(err, volume.ErrInUse) {
		return waitingf("%w", err)
	} else if err != nil || inline || len(claim.Status.Conditions) == 0 {
		return err
	}
	// Mounting may have finished a growth. If that failed, the pod has its volume all the same.
	if err := h.settleClaim(ctx, claim); err != nil {
		h.to.Note(err.Error())
	}
	return nil
}

func (h *Host) podDir(pod *corev1.Pod) string {
	return filepath.Join(h.cfg.Root, "pods", string(pod.UID))
}

// target lays mount points out as kubelet does, since drivers read their paths.
func (h *Host) target(pod *corev1.Pod, v *corev1.Volume, spec volume.Spec) string {
	dir := strings.ReplaceAll(spec.Driver, "/", "~")
	first := slices.IndexFunc(
		pod.Spec.Volumes,
		func(other corev1.Volume) bool { return objects.ClaimName(pod, &other) == objects.ClaimName(pod, v) },
	)
	if spec.Pod == nil &&
		(pod.Spec.Volumes[first].Name != v.Name || volumeNamed(pod, spec.Name) != nil && spec.Name != v.Name) {
		dir += "~" + v.Name // the same claim again, or a PV named like another of the pod's volumes
	}
	return filepath.Join(h.podDir(pod), "volumes", dir, spec.Name)
}

func (h *Host) secrets(ref *corev1.SecretReference, namespace string) (volume.Secrets, error) {
	if ref == nil {
		return volume.Secrets{}, nil
	}
	secret, err := store.Secrets.Get(h.store.Tx, cmp.Or(ref.Namespace, namespace), ref.Name)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, waitingf("%w; apply it", err)
	} else if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

// release gives up those of the pod's uses that are picked.
func (h *Host) release(ctx context.Context, pod *corev1.Pod, picked func(*store.Use) bool) error {
	records, err := h.store.VolumesOfPod(string(pod.UID))
	var uses []*store.Use
	for _, record := range records {
		for _, u := range record.Uses {
			if u.Pod.UID == string(pod.UID) && picked(u) {
				uses = append(uses, u)
			}
		}
	}
	return join(err, each(uses, func(u *store.Use) error {
		return about(fmt.Sprintf("volume %q", u.Name), h.Node.Unpublish(ctx, u.Target, ownerOf(pod)))
	}))
}

// releasePod takes a pod's volumes down. The pod goes once it has no use left,
// even if a volume still waits; that one's record then says why.
func (h *Host) releasePod(ctx context.Context, pod *corev1.Pod) error {
	pod.DeletionTimestamp = cmp.Or(pod.DeletionTimestamp, new(metav1.Now()))
	failure := h.release(ctx, pod, func(*store.Use) bool { return true })
	if left, err := h.store.VolumesOfPod(string(pod.UID)); err != nil || len(left) > 0 {
		return join(failure, err)
	}
	if err := tree.Remove(ctx, h.podDir(pod)); err != nil {
		return join(failure, err)
	}
	var ephemeral []*corev1.PersistentVolumeClaim
	err := h.store.Update(func(tx store.Tx) (err error) {
		if ephemeral, err = tx.ClaimsControlledBy(pod.Namespace, pod.UID); err != nil {
			return err
		}
		for _, claim := range ephemeral {
			claim.DeletionTimestamp = pod.DeletionTimestamp
			if err := store.Claims.Put(tx, claim); err != nil {
				return err
			}
		}
		return store.Pods.Delete(tx, pod)
	})
	if err != nil {
		return join(failure, err)
	}
	return join(
		failure,
		each(ephemeral, func(claim *corev1.PersistentVolumeClaim) error { return h.settleClaim(ctx, claim) }),
	)
}
