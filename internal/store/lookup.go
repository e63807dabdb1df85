package store

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file finds objects by something other than their names. Each query names its index from
// version2.sql, so that SQLite fails rather than read a whole table. None works through OpenReadOnly.

// indexed reads the objects that meet a condition on an indexed column, in the order of their names.
func (k Table[T, P]) indexed(t Tx, index, condition string, args ...any) ([]*T, error) {
	query := "SELECT object FROM objects INDEXED BY " + index +
		" WHERE kind = ? AND " + condition + " ORDER BY namespace, name"
	return documents[T](t, query, append([]any{k.Kind}, args...)...)
}

// referringTo reads the objects of a namespace that refer to target, in the order of their names.
func (k Table[T, P]) referringTo(t Tx, namespace, target string) ([]*T, error) {
	const query = `SELECT object FROM refs INDEXED BY refs_target CROSS JOIN objects USING (kind, namespace, name)
		WHERE refs.kind = ? AND target = ? AND refs.namespace = ? ORDER BY refs.name`
	return documents[T](t, query, k.Kind, target, namespace)
}

// checkIntact fails if an object of the kind is damaged. No index has such an object, so a query whose
// empty answer permits erasing data calls this first.
func (k Table[T, P]) checkIntact(t Tx) error {
	_, err := k.indexed(t, "objects_damaged", "damaged = 1")
	return err
}

// WithReason reads the pods or the claims whose status gives this reason for not being ready.
func (k Table[T, P]) WithReason(t Tx, reason string) ([]*T, error) {
	return k.indexed(t, "objects_reason", "reason = ?", reason)
}

// PodsUsing reads the pods that name a claim, or whose ephemeral volume has the claim's name.
func (t Tx) PodsUsing(namespace, claim string) ([]*corev1.Pod, error) {
	if err := Pods.checkIntact(t); err != nil {
		return nil, err
	}
	return Pods.referringTo(t, namespace, claim)
}

// PodsWithPrefix reads the pods of all namespaces whose names start with a prefix. It goes through the names of all
// pods, but reads no other pod's document.
func (t Tx) PodsWithPrefix(prefix string) ([]*corev1.Pod, error) {
	return Pods.indexed(t, "sqlite_autoindex_objects_1", "substr(name, 1, ?) = ?", len(prefix), prefix)
}

// ClaimsControlledBy reads the claims that were made for the ephemeral volumes of a pod.
func (t Tx) ClaimsControlledBy(namespace string, pod types.UID) ([]*corev1.PersistentVolumeClaim, error) {
	return Claims.referringTo(t, namespace, string(pod))
}

// ClaimsNaming reads the claims that ask for a PV by name, or are bound to it.
func (t Tx) ClaimsNaming(pv string) ([]*corev1.PersistentVolumeClaim, error) {
	return Claims.indexed(t, "objects_volume_name", "volume_name = ?", pv)
}

// DockerClaims reads the claims that were made through the Docker plugin.
func (t Tx) DockerClaims() ([]*corev1.PersistentVolumeClaim, error) {
	return Claims.indexed(t, "objects_docker_name", "docker_name IS NOT NULL")
}

// ClaimsWithDockerName reads the claims that have this name in Docker or Podman.
func (t Tx) ClaimsWithDockerName(name string) ([]*corev1.PersistentVolumeClaim, error) {
	return Claims.indexed(t, "objects_docker_name", "docker_name = ?", name)
}

// ClassesWithDefaultMark reads the classes that say whether they are the default, be it yes or no.
func (t Tx) ClassesWithDefaultMark() ([]*storagev1.StorageClass, error) {
	return Classes.indexed(t, "objects_default_class", "default_class IS NOT NULL")
}

// PVsWithHandle reads the PVs that have this CSI volume handle, or that have no handle and this name.
func (t Tx) PVsWithHandle(handle string) ([]*corev1.PersistentVolume, error) {
	if err := PVs.checkIntact(t); err != nil {
		return nil, err
	}
	return PVs.indexed(t, "objects_handle", "handle = ?", handle)
}

// PVsReservedFor reads the PVs, in any phase, whose claimRef has this claim's name.
func (t Tx) PVsReservedFor(namespace, claim string) ([]*corev1.PersistentVolume, error) {
	return PVs.indexed(t, "objects_claim_ref", "claim_ref = ?", namespace+"/"+claim)
}

// PVsWithPaths reads the local and the hostPath PVs.
func (t Tx) PVsWithPaths() ([]*corev1.PersistentVolume, error) {
	if err := PVs.checkIntact(t); err != nil {
		return nil, err
	}
	return PVs.indexed(t, "objects_path", "path IS NOT NULL")
}

// DiscoveredPVs reads the PVs that discovery made.
func (t Tx) DiscoveredPVs() ([]*corev1.PersistentVolume, error) {
	if err := PVs.checkIntact(t); err != nil {
		return nil, err
	}
	return PVs.indexed(t, "objects_discovered_in", "discovered_in IS NOT NULL")
}

// AvailablePVs yields the Available PVs of a class that have at least about minBytes: first those with the
// fewest access modes, and among them the smallest. It reads little more than the caller takes. Call it
// inside Update, so that the PVs do not change between two reads.
func (t Tx) AvailablePVs(class string, minBytes int64) iter.Seq2[*corev1.PersistentVolume, error] {
	// A capacity may end in a fraction of a byte, which Kubernetes rounds up.
	const query = `SELECT object FROM objects INDEXED BY objects_available_in
		WHERE available_in = ? AND capacity >= ? - 1 ORDER BY access_modes, capacity, name LIMIT ? OFFSET ?`
	return func(yield func(*corev1.PersistentVolume, error) bool) {
		for offset, limit := 0, 1; ; offset, limit = offset+limit, 4*limit {
			page, err := documents[corev1.PersistentVolume](t, query, class, float64(minBytes), limit, offset)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, pv := range page {
				if !yield(pv, nil) {
					return
				}
			}
			if len(page) < limit {
				return
			}
		}
	}
}
