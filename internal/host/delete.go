package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/driver/bounded"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// DeleteSet deletes a set's objects, users first. One that is not there is a note.
func (h *Host) DeleteSet(ctx context.Context, set *manifest.Set) error {
	lenient := func(err error) error {
		if errors.Is(err, errAbsent) {
			h.to.Note(err.Error())
			return nil
		}
		return err
	}
	return h.change(ctx, func() error {
		// A PV that goes with its claim is not missed.
		pvs := slices.DeleteFunc(slices.Clone(set.PVs), func(pv *corev1.PersistentVolume) bool {
			_, err := find(h, store.PVs, "", pv.Name)
			return err != nil && lenient(err) == nil
		})
		err := join(
			each(set.Pods, func(o *corev1.Pod) error { return lenient(h.deletePod(ctx, o.Namespace, o.Name, volume.OwnerApply)) }),
			each(set.Claims, func(o *corev1.PersistentVolumeClaim) error { return lenient(h.deleteClaim(ctx, o.Namespace, o.Name)) }),
			each(pvs, func(o *corev1.PersistentVolume) error {
				err := h.deletePV(ctx, o.Name)
				if errors.Is(err, errAbsent) {
					h.to.Changed(store.PVs.Subject(o), "deleted")
					return nil
				}
				return err
			}),
		)
		if err != nil {
			return err // what is left still needs its class and its Secrets
		}
		return join(
			each(set.Classes, func(o *storagev1.StorageClass) error { return lenient(deletePlain(h, store.Classes, "", o.Name)) }),
			each(set.Secrets, func(o *corev1.Secret) error { return lenient(deletePlain(h, store.Secrets, o.Namespace, o.Name)) }),
		)
	})
}

// Delete deletes things of one kind by name. With force, the caller vouches for what
// Berth cannot see: that no container has a pod, and no PV of a cluster a volume.
func (h *Host) Delete(ctx context.Context, kind Kind, namespace string, names []string, force bool) error {
	owners := []volume.Owner{volume.OwnerApply}
	if force {
		owners = append(owners, volume.OwnerDocker)
	}
	del := map[Kind]func(name string) error{
		Pods:    func(name string) error { return h.deletePod(ctx, namespace, name, owners...) },
		Claims:  func(name string) error { return h.deleteClaim(ctx, namespace, h.claimCalled(name)) },
		PVs:     func(name string) error { return h.deletePV(ctx, name) },
		Classes: func(name string) error { return deletePlain(h, store.Classes, "", name) },
		Secrets: func(name string) error { return deletePlain(h, store.Secrets, namespace, name) },
		Volumes: func(name string) error { return h.deleteVolume(ctx, volume.ID(name), force) },
		Pools:   h.forgetPool,
	}[kind]
	if del == nil {
		return volume.Errorf(volume.ErrInvalid, "%s cannot be deleted", kind)
	}
	return h.change(ctx, func() error { return each(names, del) })
}

// errAbsent is the very object that was to be deleted, not something it needs.
var errAbsent = errors.New("absent")

func find[T any, P interface {
	*T
	metav1.Object
}](h *Host, table store.Table[T, P], namespace, name string) (*T, error) {
	object, err := table.Get(h.store.Tx, namespace, name)
	if errors.Is(err, volume.ErrNotFound) {
		err = volume.Errorf(errAbsent, "%w", err)
	}
	return object, err
}

func deletePlain[T any, P interface {
	*T
	metav1.Object
}](h *Host, table store.Table[T, P], namespace, name string) error {
	object, err := find(h, table, namespace, name)
	if err == nil {
		err = table.Delete(h.store.Tx, object)
	}
	return h.deleted(store.Subject(table.Kind, namespace, name), err)
}

func (h *Host) deleted(subject string, err error) error {
	if err == nil {
		h.to.Changed(subject, "deleted")
	}
	return err
}

// deletePod deletes a pod that is over, or that belongs to one of the owners.
func (h *Host) deletePod(ctx context.Context, namespace, name string, owners ...volume.Owner) error {
	pod, err := find(h, store.Pods, namespace, name)
	if err != nil {
		return err
	}
	subject := store.Pods.Subject(pod)
	switch {
	case slices.Contains(owners, ownerOf(pod)) || h.over(pod):
		return h.deleted(subject, unreleased(h.endPod(ctx, pod)))
	case ownerOf(pod) == volume.OwnerDocker:
		return volume.Errorf(volume.ErrInUse, "%s belongs to a container; end that instead, or add --force if none has the volume", subject)
	}
	return volume.Errorf(volume.ErrInUse, "%s belongs to a `berth %s`, which is still running; end that instead", subject, ownerOf(pod))
}

// unreleased adds the next step to a failure to release a pod.
func unreleased(err error) error {
	if err == nil {
		return nil
	}
	return join(err, errors.New("once that is resolved, `berth sync` finishes the release"))
}

// endPod marks a pod as deleted, and releases it.
func (h *Host) endPod(ctx context.Context, known *corev1.Pod) error {
	if err := h.store.Update(func(tx store.Tx) error {
		pod, err := orNil(store.Pods.Get(tx, known.Namespace, known.Name))
		if pod == nil || pod.UID != known.UID || pod.DeletionTimestamp != nil {
			return err
		}
		pod.DeletionTimestamp = new(metav1.Now())
		return store.Pods.Put(tx, pod)
	}); err != nil {
		return err
	}
	return h.settlePod(ctx, known)
}

func (h *Host) deleteClaim(ctx context.Context, namespace, name string) error {
	claim, err := find(h, store.Claims, namespace, name)
	if err != nil {
		return err
	}
	users, err := usersOf(h.store.Tx, claim)
	if err := join(err, each(slices.DeleteFunc(users, func(pod *corev1.Pod) bool { return !h.over(pod) }), func(pod *corev1.Pod) error { return h.settlePod(ctx, pod) })); err != nil {
		return err
	}
	if err := h.takeDown(ctx, claim); err != nil {
		return fmt.Errorf("%s was not deleted, since its volume cannot be taken down: %w", store.Claims.Subject(claim), err)
	}
	if err := h.editClaim(claim, func(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
		if users, err := usersOf(tx, claim); err != nil {
			return err
		} else if len(users) > 0 {
			return volume.Errorf(volume.ErrInUse, "%s is in use by %s, and was not deleted; delete the pod first", store.Claims.Subject(claim), store.Pods.Subject(users[0]))
		}
		claim.DeletionTimestamp = cmp.Or(claim.DeletionTimestamp, new(metav1.Now()))
		return nil
	}); err != nil {
		return err
	}
	h.Node.Announce()
	err = h.settleClaim(ctx, claim)
	if _, pv := volumeOf(h.store.Tx, claim); err != nil && pv != nil && pv.Status.Phase == corev1.VolumeReleased && toReclaim(pv) {
		return join(err, fmt.Errorf("%s is deleted, and the next `berth sync` goes on to erase its data; to keep what is left, apply the PV with persistentVolumeReclaimPolicy: Retain", store.Claims.Subject(claim)))
	}
	return h.deleted(store.Claims.Subject(claim), err)
}

// takeDown fails if the claim's data would be erased, and a process that has outlasted
// its pods still has it.
func (h *Host) takeDown(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	id, pv := volumeOf(h.store.Tx, claim)
	if pv == nil || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	if err := h.Node.Settle(ctx, id); err != nil {
		return err
	}
	// A directory can be unmounted from under its users.
	if record, _ := h.store.Volume(id); record != nil && record.Plan.Wipe && len(record.Uses) == 0 {
		source, _ := volume.FromPV(pv)
		path, _ := h.Node.Locate(ctx, source.Spec) // reclaiming says what is missing
		if info, err := os.Stat(path); err == nil && info.IsDir() && (record.Plan.Provision || h.guard(path, pv.Name) == nil) {
			return mount.ProveUnused(path)
		}
	}
	return nil
}

func (h *Host) deletePV(ctx context.Context, name string) error {
	pv, err := find(h, store.PVs, "", name)
	if err != nil {
		return err
	}
	subject := store.PVs.Subject(pv)
	if toReclaim(pv) && pv.Status.Phase == corev1.VolumeReleased {
		if err := h.reclaim(ctx, pv); err != nil {
			return fmt.Errorf("%w; to forget the PV and leave its data, apply it with persistentVolumeReclaimPolicy: Retain first", err)
		}
		return h.deleted(subject, nil)
	}
	held, err := h.store.Lock(ctx, store.PVLock, string(pv.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	if err := h.store.Update(func(tx store.Tx) error {
		pv, err := orNil(store.PVs.Get(tx, "", name))
		if pv == nil {
			return err
		} else if pv.Status.Phase == corev1.VolumeBound {
			return volume.Errorf(volume.ErrInUse, "%s is bound to the claim %s, and was not deleted; delete the claim first", subject, pv.Spec.ClaimRef.Name)
		}
		return store.PVs.Delete(tx, pv)
	}); err != nil {
		return err
	}
	if pv.Spec.Local != nil && pv.Annotations[disks.Discovered] == "" {
		if err := h.disks.GiveUp(pv.Spec.Local.Path); err != nil {
			return err
		}
	}
	source, _ := volume.FromPV(pv)
	if record, _ := h.store.Volume(source.ID); record != nil && record.Provision == store.Done {
		h.to.Note("its data stays; `berth delete volume " + string(source.ID) + "` erases it")
	}
	return h.deleted(subject, about(subject, h.Node.Forget(ctx, source.ID)))
}

// deleteVolume destroys a volume that has outlived its pod or its PV.
func (h *Host) deleteVolume(ctx context.Context, id volume.ID, force bool) error {
	if record, err := h.store.Volume(id); err != nil {
		return fmt.Errorf("%w; `berth get volumes` lists the ids, and `berth volume rm` deletes a named volume", err)
	} else if record.Spec.Pod == nil && h.InCluster() && !force {
		return volume.Errorf(volume.ErrInUse, "volume %s may belong to a PersistentVolume, which a node cannot see; if `kubectl berth volumes` does not list it, add --force", id)
	}
	if pv, err := pvOf(h.store.Tx, id); err != nil {
		return err
	} else if pv != nil {
		return volume.Errorf(volume.ErrInUse, "volume %s belongs to %s; delete its claim, or that, instead", id, store.PVs.Subject(pv))
	}
	return h.deleted(node.Subject(id), h.Node.Delete(ctx, id, nil))
}

func (h *Host) forgetPool(name string) error {
	pool, err := bounded.FindPool(h.cfg, name)
	if err != nil {
		return err
	}
	if pool.Check() == nil {
		return volume.Errorf(volume.ErrInUse, "pool %s is there and working; to stop using it, take it out of %s", name, h.cfg.FilePath())
	}
	if err = pool.Forget(); err == nil {
		h.to.Changed("pool/"+name, "forgotten; what is at "+pool.Path+" becomes the pool")
	}
	return err
}
