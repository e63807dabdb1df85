// Package remove deletes objects on one machine, and has their volumes released or reclaimed. It is behind `berth
// delete` and `berth volume rm`.
//
// With force, the user vouches for what Berth cannot see: that no container has a pod, that no PV of a cluster has a
// volume, and that nothing is lost by unmounting it.
package remove

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/pools"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/snapshot"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// ErrAbsent means that the very object that was to be deleted does not exist. It is never about something that the
// object needs.
var ErrAbsent = errors.New("absent")

// ByName deletes things of one kind.
func ByName(ctx context.Context, h *host.Host, kind host.Kind, namespace string, names []string, force bool) error {
	remove := map[host.Kind]func(name string) error{
		host.Pods: func(name string) error { return deletePod(ctx, h, namespace, name, force) },
		host.Claims: func(name string) error {
			return deleteClaim(ctx, h, namespace, h.ClaimCalled(namespace, name), force)
		},
		host.PVs:        func(name string) error { return deletePV(ctx, h, name, force) },
		host.Classes:    func(name string) error { return deletePlainObject(h, store.Classes, "", name) },
		host.Secrets:    func(name string) error { return deleteData(ctx, h, store.Secrets, namespace, name) },
		host.ConfigMaps: func(name string) error { return deleteData(ctx, h, store.ConfigMaps, namespace, name) },
		host.Volumes:    func(name string) error { return deleteVolume(ctx, h, volume.ID(name), force) },
		host.Snapshots:  func(name string) error { return snapshot.Remove(ctx, h, namespace, []string{name}, force) },
		host.Pools:      func(name string) error { return pools.Forget(ctx, h, name) },
	}[kind]
	if remove == nil {
		return volume.Errorf(volume.ErrInvalid, "%s cannot be deleted", kind)
	}
	return reconcile.Change(ctx, h, func() error { return host.Each(names, remove) })
}

// Set deletes a set's objects, each after those that use it. An object that does not exist is only noted.
func Set(ctx context.Context, h *host.Host, set *manifest.Set, force bool) error {
	for _, name := range set.StatefulSets() {
		h.Report.Note("the claims of " + name + " stay; `berth get pvc` lists them, and `berth delete pvc` erases one")
	}
	return reconcile.Change(ctx, h, func() error {
		if err := deletePodsClaimsAndPVs(ctx, h, set, force); err != nil {
			return err // What is left still needs its class, its Secrets and its ConfigMaps.
		}
		errSnapshots := deleteSnapshotsOfSet(ctx, h, set, force)
		errClasses := host.Each(set.Classes, func(class *storagev1.StorageClass) error {
			return noteIfAbsent(h, deletePlainObject(h, store.Classes, "", class.Name))
		})
		errSecrets := host.Each(set.Secrets, func(secret *corev1.Secret) error {
			return noteIfAbsent(h, deleteData(ctx, h, store.Secrets, secret.Namespace, secret.Name))
		})
		errConfigMaps := host.Each(set.ConfigMaps, func(m *corev1.ConfigMap) error {
			return noteIfAbsent(h, deleteData(ctx, h, store.ConfigMaps, m.Namespace, m.Name))
		})
		return host.Join(errSnapshots, errClasses, errSecrets, errConfigMaps)
	})
}

// deletePodsClaimsAndPVs deletes a set's pods, claims and PVs.
func deletePodsClaimsAndPVs(ctx context.Context, h *host.Host, set *manifest.Set, force bool) error {
	// Absent PVs are noted first, so that a PV that goes with its claim can be reported as deleted.
	pvs := slices.DeleteFunc(slices.Clone(set.PVs), func(pv *corev1.PersistentVolume) bool {
		_, err := find(h, store.PVs, "", pv.Name)
		return err != nil && noteIfAbsent(h, err) == nil
	})
	errPods := host.Each(set.Pods, func(pod *corev1.Pod) error {
		return noteIfAbsent(h, deletePod(ctx, h, pod.Namespace, pod.Name, force))
	})
	errClaims := host.Each(set.Claims, func(claim *corev1.PersistentVolumeClaim) error {
		return noteIfAbsent(h, deleteClaim(ctx, h, claim.Namespace, claim.Name, force))
	})
	errPVs := host.Each(pvs, func(pv *corev1.PersistentVolume) error {
		if err := deletePV(ctx, h, pv.Name, force); !errors.Is(err, ErrAbsent) {
			return err
		}
		return reportDeleted(h, store.PVs.Subject(pv), nil)
	})
	if err := host.Join(errPods, errClaims, errPVs); err != nil || !force {
		return err
	}
	return forceLeftovers(ctx, h, set)
}

func noteIfAbsent(h *host.Host, err error) error {
	if errors.Is(err, ErrAbsent) {
		h.Report.Note(err.Error())
		return nil
	}
	return err
}

// find reads the object that is to be deleted, and fails with ErrAbsent if there is none.
func find[T any, P host.Object[T]](h *host.Host, table store.Table[T, P], namespace, name string) (*T, error) {
	object, err := table.Get(h.Store.Tx, namespace, name)
	if errors.Is(err, volume.ErrNotFound) {
		err = volume.Errorf(ErrAbsent, "%w", err)
	}
	return object, err
}

// deletePlainObject deletes an object that has no volume.
func deletePlainObject[T any, P host.Object[T]](h *host.Host, table store.Table[T, P], namespace, name string) error {
	object, err := find(h, table, namespace, name)
	if err != nil {
		return err
	}
	return reportDeleted(h, table.Subject(object), table.Delete(h.Store.Tx, object))
}

// deleteData deletes a ConfigMap or a Secret. A mounted volume loses its files only if the object is optional there.
func deleteData[T any, P host.Object[T]](
	ctx context.Context, h *host.Host, table store.Table[T, P], namespace, name string,
) error {
	if err := deletePlainObject(h, table, namespace, name); err != nil {
		return err
	}
	ref := objects.DataRef{Kind: objects.DataKind(table.Kind), Namespace: namespace, Name: name}
	return reconcile.DataChanged(ctx, h, []objects.DataRef{ref})
}

// reportDeleted tells the user of a deletion, unless that has failed with err. It returns err.
func reportDeleted(h *host.Host, subject string, err error) error {
	if err == nil {
		h.Report.Changed(subject, "deleted")
	}
	return err
}
