package store

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Table holds the Kubernetes objects of one kind, on a machine without Kubernetes.
type Table[T any, P interface {
	*T
	metav1.Object
}] struct{ Kind string }

// The tables.
var (
	Pods       = Table[corev1.Pod, *corev1.Pod]{"Pod"}
	Secrets    = Table[corev1.Secret, *corev1.Secret]{"Secret"}
	ConfigMaps = Table[corev1.ConfigMap, *corev1.ConfigMap]{"ConfigMap"}
	Claims     = Table[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]{"PersistentVolumeClaim"}
	PVs        = Table[corev1.PersistentVolume, *corev1.PersistentVolume]{"PersistentVolume"}
	Classes    = Table[storagev1.StorageClass, *storagev1.StorageClass]{"StorageClass"}
)

// Get reads one object. The namespace of a PV or a class is empty.
func (k Table[T, P]) Get(t Tx, namespace, name string) (*T, error) {
	const query = "SELECT object FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
	return document[T](t, Subject(k.Kind, namespace, name), query, k.Kind, namespace, name)
}

// Named reads the object of that name as a list, which is empty if there is no such object.
func (k Table[T, P]) Named(t Tx, namespace, name string) ([]*T, error) {
	const query = "SELECT object FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
	return documents[T](t, query, k.Kind, namespace, name)
}

// List reads all objects of the kind.
func (k Table[T, P]) List(t Tx) ([]*T, error) {
	return documents[T](t, "SELECT object FROM objects WHERE kind = ? ORDER BY namespace, name", k.Kind)
}

// PodsShowingData reads the pods of a namespace whose volumes name any ConfigMap or Secret.
func (t Tx) PodsShowingData(namespace string) ([]*corev1.Pod, error) {
	const query = `SELECT object FROM objects WHERE kind = ? AND namespace = ?
		AND EXISTS (SELECT 1 FROM json_tree(fields, '$.spec.volumes') WHERE key IN ('configMap', 'secret'))`
	return documents[corev1.Pod](t, query, Pods.Kind, namespace)
}

// Put writes an object.
func (k Table[T, P]) Put(t Tx, object P) error {
	const query = "REPLACE INTO objects (object, kind, namespace, name) VALUES (?, ?, ?, ?)"
	return put(t, query, object, k.Kind, object.GetNamespace(), object.GetName())
}

// Delete removes an object, if it is there.
func (k Table[T, P]) Delete(t Tx, object P) error {
	const query = "DELETE FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
	return t.exec(query, k.Kind, object.GetNamespace(), object.GetName())
}

// Key returns the name under which an object's changes are listed.
func (k Table[T, P]) Key(object P) Key { return Key{k.Kind, object.GetNamespace(), object.GetName()} }

// Subject names an object in messages and events.
func (k Table[T, P]) Subject(object P) string {
	return Subject(k.Kind, object.GetNamespace(), object.GetName())
}

// Subject names anything in messages and events, such as "pod/web".
func Subject(kind, namespace, name string) string {
	if namespace != "" && namespace != metav1.NamespaceDefault {
		name = namespace + "/" + name
	}
	return strings.ToLower(kind) + "/" + name
}
