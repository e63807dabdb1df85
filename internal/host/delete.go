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

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// DeleteSet deletes a set's objects, users first. One that is not there is a note.
func (h *Host) DeleteSet(ctx context.Context, set *manifest.Set, force bool) error {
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
			each(set.Pods, func(o *corev1.Pod) error { return lenient(h.removePod(ctx, o.Namespace, o.Name, force)) }),
			each(set.Claims, func(o *corev1.PersistentVolumeClaim) error {
				return lenient(h.removeClaim(ctx, o.Namespace, o.Name, force))
			}),
			each(pvs, func(o *corev1.PersistentVolume) error {
				err := h.removePV(ctx, o.Name, force)
				if errors.Is(err, errAbsent) {
					h.to.Changed(store.PVs.Subject(o), "deleted")
					return nil
				}
				return err
			}),
		)
		if err == nil && force {
			err = h.forceLeftovers(ctx, set)
		}
		if err != nil {
			return err // what is left still needs its class and its Secrets
		}
		return join(
			each(
				set.Classes,
				func(o *storagev1.StorageClass) error { return lenient(deletePlain(h, store.Classes, "", o.Name)) },
			),
			each(
				set.Secrets,
				func(o *corev1.Secret) error { return lenient(deletePlain(h, store.Secrets, o.Namespace, o.Name)) },
			),
		)
	})
}

// Delete deletes things of one kind by name. With force, the caller vouches for what
// Berth cannot see: that no container has a pod, that no PV of a cluster has a volume,
// and that nothing is lost by unmounting it.
func (h *Host) Delete(ctx context.Context, kind Kind, namespace string, names []string, force bool) error {
	del := map[Kind]func(name string) error{
		Pods:    func(name string) error { return h.removePod(ctx, namespace, name, force) },
		Claims:  func(name string) error { return h.removeClaim(ctx, namespace, h.claimCalled(name), force) },
		PVs:     func(name string) error { return h.removePV(ctx, name, force) },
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
		return volume.Errorf(
			volume.ErrInUse,
			"%s belongs to a container; end that instead, or add --force if none has the volume",
			subject,
		)
	}
	return volume.Errorf(
		volume.ErrInUse,
		"%s belongs to a `berth %s`, which is still running; end that instead",
		subject,
		ownerOf(pod),
	)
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
	if err != nil {
		return err
	}
	ended := slices.DeleteFunc(users, func(pod *corev1.Pod) bool { return !h.over(pod) })
	if err := each(ended, func(pod *corev1.Pod) error { return h.settlePod(ctx, pod) }); err != nil {
		return err
	}
	if err := h.takeDown(ctx, claim); err != nil {
		return fmt.Errorf(
			"%s was not deleted, since its volume cannot be taken down: %w",
			store.Claims.Subject(claim),
			err,
		)
	}
	if err := h.editClaim(claim, func(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
		if users, err := usersOf(tx, claim); err != nil {
			return err
		} else if len(users) > 0 {
			return volume.Errorf(
				volume.ErrInUse,
				"%s is in use by %s, and was not deleted; delete the pod first",
				store.Claims.Subject(claim),
				store.Pods.Subject(users[0]),
			)
		}
		claim.DeletionTimestamp = cmp.Or(claim.DeletionTimestamp, new(metav1.Now()))
		return nil
	}); err != nil {
		return err
	}
	h.Node.Store.Announce()
	err = h.settleClaim(ctx, claim)
	_, pv, unread := claimVolume(h.store.Tx, claim)
	h.noteStoreFailure(unread)
	erasesLater := unread == nil && pv != nil && pv.Status.Phase == corev1.VolumeReleased && toReclaim(pv)
	if err != nil && erasesLater {
		return join(
			err,
			fmt.Errorf(
				"%s is deleted, and the next `berth sync` goes on to erase its data; to keep what is left, apply the PV with persistentVolumeReclaimPolicy: Retain",
				store.Claims.Subject(claim),
			),
		)
	}
	return h.deleted(store.Claims.Subject(claim), err)
}

// takeDown fails if the claim's data would be erased, and a process that has outlasted
// its pods still has it.
func (h *Host) takeDown(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	id, pv, err := claimVolume(h.store.Tx, claim)
	if err != nil || pv == nil || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return err
	}
	if err := h.Node.Reconcile(ctx, id, node.ReconcileOptions{}); err != nil {
		return err
	}
	record, err := orNil(h.store.Volume(id))
	if record == nil || !record.Plan.OnNode || len(record.Uses) > 0 {
		return err
	}
	// A directory can be unmounted from under its users.
	source, _ := objects.FromPV(pv)
	path, err := h.Node.Locate(ctx, node.BySpec(source.Spec))
	if errors.Is(err, store.ErrUnreadable) { // If the storage is missing, reclaiming says so.
		return err
	}
	if info, err := os.Stat(
		path,
	); err == nil && info.IsDir() &&
		(record.Plan.Provision || h.guard(path, pv.Name) == nil) {
		return mount.ProveUnused(path)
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
			return fmt.Errorf(
				"%w; to forget the PV and leave its data, apply it with persistentVolumeReclaimPolicy: Retain first",
				err,
			)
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
			return volume.Errorf(
				volume.ErrInUse,
				"%s is bound to the claim %s, and was not deleted; delete the claim first",
				subject,
				pv.Spec.ClaimRef.Name,
			)
		}
		return store.PVs.Delete(tx, pv)
	}); err != nil {
		return err
	}
	if pv.Spec.Local != nil && pv.Annotations[objects.DiscoveredInKey] == "" {
		if err := h.disks.GiveUp(pv.Spec.Local.Path); err != nil {
			return err
		}
	}
	source, _ := objects.FromPV(pv)
	if record, err := orNil(h.store.Volume(source.ID)); err != nil {
		return err
	} else if record != nil && record.Provision == store.Done {
		h.to.Note("its data stays; `berth delete volume " + string(source.ID) + "` erases it")
	}
	return h.deleted(subject, about(subject, h.Node.Forget(ctx, source.ID, node.IfNotProvisioned)))
}

// deleteVolume destroys a volume that has outlived its pod or its PV.
func (h *Host) deleteVolume(ctx context.Context, id volume.ID, force bool) error {
	record, err := h.store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return fmt.Errorf("%w; `berth get volumes` lists the ids, and `berth volume rm` deletes a named volume", err)
	} else if err != nil {
		return err
	}
	standalone, err := h.store.HasKeptClaims()
	if err != nil {
		return err
	}
	// Only a sign that the root is this machine's own shows that no cluster has a PV for the volume.
	if mayBeClusters := record.Spec.Pod == nil && (h.InCluster() || !standalone); mayBeClusters && !force {
		return volume.Errorf(
			volume.ErrInUse,
			"volume %s may belong to a PersistentVolume, which a node cannot see; if `kubectl berth volumes` does not list it, add --force",
			id,
		)
	}
	pv, err := pvOf(h.store.Tx, id)
	if err != nil {
		return err
	}
	_, stuck := record.Due()
	switch {
	case pv != nil && force && stuck:
		if err := h.Node.Reconcile(ctx, id, node.ReconcileOptions{Force: node.ForceDriver}); err != nil {
			return err
		}
		h.to.Changed(node.Subject(id), "released; it belongs to "+store.PVs.Subject(pv)+", so its data stays")
		return nil
	case pv != nil:
		return volume.Errorf(
			volume.ErrInUse,
			"volume %s belongs to %s; delete its claim, or that, instead",
			id,
			store.PVs.Subject(pv),
		)
	case force:
		opts := node.DeleteOptions{Reason: "`berth delete volume --force` named it", Force: node.ForceData}
		return h.deleted(node.Subject(id), h.Node.Delete(ctx, node.ByID(id), opts))
	}
	err = h.Node.Delete(ctx, node.ByID(id), node.DeleteOptions{Reason: "`berth delete volume` named it"})
	if errors.Is(err, volume.ErrForeign) {
		err = fmt.Errorf("%w; --force forgets the volume here, and leaves its data", err)
	}
	return h.deleted(node.Subject(id), err)
}

func (h *Host) forgetPool(name string) error {
	p, err := pool.Find(h.cfg, name)
	if err != nil {
		return err
	}
	if err := p.Check(); errors.Is(err, volume.ErrForeign) {
		return err
	} else if err == nil {
		return volume.Errorf(
			volume.ErrInUse,
			"pool %s is there and working; to stop using it, take it out of %s",
			name,
			h.cfg.FilePath(),
		)
	}
	if err = p.Forget(); err == nil {
		h.to.Changed("pool/"+name, "forgotten; what is at "+p.Path+" becomes the pool")
	}
	return err
}
