package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Pod mounts a pod's volumes, or releases them if the pod has terminated.
func Pod(ctx context.Context, h *host.Host, known *corev1.Pod) (err error) {
	defer func() { err = host.About(host.PodSubject(known), err) }()
	held, err := h.Store.Lock(ctx, store.PodLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	pod, err := host.Reread(h.Store.Tx, store.Pods, known)
	if pod == nil {
		return err
	}
	if h.PodTerminated(pod) {
		err = releasePod(ctx, h, pod)
	} else if m, isFixed := host.AsFixedMount(pod); isFixed {
		err = mountFixed(ctx, h, m)
	} else {
		err = mountPod(ctx, h, pod)
	}
	errStatus := setPodStatus(h, pod, err)
	if err == nil {
		return errStatus
	}
	h.NoteStoreFailure(errStatus)
	return err
}

// EndPod marks a pod as deleted, releases it, and finishes the moves that were waiting for that.
func EndPod(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	moving := MovingVolumes(h, pod)
	if err := ReleasePod(ctx, h, pod); err != nil {
		return err
	}
	if host.OwnerOf(pod) == volume.OwnerDocker {
		FinishQuickMoves(ctx, h, moving)
	} else {
		FinishMoves(ctx, h, moving)
	}
	return nil
}

// ReleasePod is EndPod without the moves.
func ReleasePod(ctx context.Context, h *host.Host, known *corev1.Pod) error {
	if err := h.Store.Update(func(tx store.Tx) error {
		pod, err := host.Reread(tx, store.Pods, known)
		if pod == nil || pod.DeletionTimestamp != nil {
			return err
		}
		pod.DeletionTimestamp = new(metav1.Now())
		return store.Pods.Put(tx, pod)
	}); err != nil {
		return err
	}
	return Pod(ctx, h, known)
}

// AdviseSync adds the next step to a failure to release a pod. Nil stays nil.
func AdviseSync(err error) error {
	if err == nil {
		return nil
	}
	return host.Join(err, errors.New("once that is resolved, `berth sync` finishes the release"))
}

// setPodStatus records why a pod's volumes could not be mounted or released, or clears that if outcome is nil.
func setPodStatus(h *host.Host, pod *corev1.Pod, outcome error) error {
	var status corev1.PodStatus
	if outcome != nil {
		status.Reason, status.Message = host.ReasonFor(outcome), outcome.Error()
	} else if pod.Status.Message == "" {
		return nil
	}
	return h.Store.Update(func(tx store.Tx) error {
		now, err := host.Reread(tx, store.Pods, pod)
		if now != nil {
			now.Status = status
			err = store.Pods.Put(tx, now)
		}
		if err != nil || outcome == nil {
			return err
		}
		event := store.Event{
			Subject: store.Pods.Subject(pod),
			Warning: true,
			Reason:  "FailedMount",
			Message: status.Message,
		}
		if pod.DeletionTimestamp != nil {
			event.Reason = "FailedUnmount"
		}
		return tx.AddEvent(event)
	})
}

// unpublish gives up those of the pod's uses that are picked.
func unpublish(ctx context.Context, h *host.Host, pod *corev1.Pod, picked func(*store.Use) bool) error {
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return err
	}
	var uses []*store.Use
	for _, record := range records {
		for _, u := range record.Uses {
			if u.Pod.UID == string(pod.UID) && picked(u) {
				uses = append(uses, u)
			}
		}
	}
	return host.Each(uses, func(u *store.Use) error {
		return host.About(fmt.Sprintf("volume %q", u.Name), h.Node.Unpublish(ctx, u.Target, host.OwnerOf(pod)))
	})
}

// releasePod takes a pod's volumes down, and deletes its ephemeral claims. The pod goes once it has no use left, even
// if a volume still waits for something. That volume's record then says why.
func releasePod(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	pod.DeletionTimestamp = cmp.Or(pod.DeletionTimestamp, new(metav1.Now()))
	if m, isFixed := host.AsFixedMount(pod); isFixed {
		if err := releaseFixed(h, m); err != nil {
			return err
		}
	}
	failure := unpublish(ctx, h, pod, func(*store.Use) bool { return true })
	if left, err := h.Store.VolumesOfPod(string(pod.UID)); err != nil || len(left) > 0 {
		return host.Join(failure, err)
	}
	if err := tree.Remove(ctx, podDir(h, pod)); err != nil {
		return host.Join(failure, err)
	}
	var ephemeral []*corev1.PersistentVolumeClaim
	err := h.Store.Update(func(tx store.Tx) (err error) {
		if ephemeral, err = markEphemeralDeleted(h, tx, pod); err != nil {
			return err
		}
		return store.Pods.Delete(tx, pod)
	})
	if err != nil {
		return host.Join(failure, err)
	}
	return host.Join(failure, host.Each(ephemeral, func(claim *corev1.PersistentVolumeClaim) error {
		slog.Info("deleting a claim", "claim", claim.Namespace+"/"+claim.Name,
			"reason", "it is ephemeral, and its pod "+pod.Name+" has ended")
		return Claim(ctx, h, claim)
	}))
}

// markEphemeralDeleted marks the claims that were made for a pod as deleted, and returns them. One that is protected
// becomes an ordinary claim instead.
func markEphemeralDeleted(
	h *host.Host, tx store.Tx, pod *corev1.Pod,
) (deleted []*corev1.PersistentVolumeClaim, err error) {
	claims, err := tx.ClaimsControlledBy(pod.Namespace, pod.UID)
	for _, claim := range claims {
		if protected, err := host.IsProtected(tx, claim); err != nil {
			return nil, err
		} else if protected {
			claim.OwnerReferences = nil
			h.Report.Note(store.Claims.Subject(claim) + " outlives its pod, since it is protected")
		} else {
			claim.DeletionTimestamp, deleted = pod.DeletionTimestamp, append(deleted, claim)
		}
		if err := store.Claims.Put(tx, claim); err != nil {
			return nil, err
		}
	}
	return deleted, err
}
