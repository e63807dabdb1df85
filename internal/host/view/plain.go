package view

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
)

// This file lists the kinds that never wait for anything.

// Classes lists all classes. Only the one that is the default now is marked as such.
func Classes(h *host.Host) ([]*storagev1.StorageClass, error) {
	classes, err := host.AllClasses(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	name, err := host.DefaultClass(h.Store.Tx)
	for _, class := range classes {
		delete(class.Annotations, objects.DefaultClassKey)
		if class.Name == name {
			metav1.SetMetaDataAnnotation(&class.ObjectMeta, objects.DefaultClassKey, "true")
		}
	}
	return classes, err
}

// Secrets lists all Secrets.
func Secrets(h *host.Host) ([]*corev1.Secret, error) { return store.Secrets.List(h.Store.Tx) }

// SecretsCalled lists the Secret of that name, if there is one.
func SecretsCalled(h *host.Host, namespace, name string) ([]*corev1.Secret, error) {
	return store.Secrets.Named(h.Store.Tx, namespace, name)
}

// ConfigMaps lists all ConfigMaps.
func ConfigMaps(h *host.Host) ([]*corev1.ConfigMap, error) { return store.ConfigMaps.List(h.Store.Tx) }

// ConfigMapsCalled lists the ConfigMap of that name, if there is one.
func ConfigMapsCalled(h *host.Host, namespace, name string) ([]*corev1.ConfigMap, error) {
	return store.ConfigMaps.Named(h.Store.Tx, namespace, name)
}
