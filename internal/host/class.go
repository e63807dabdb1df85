package host

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// builtInClassName names the class that exists without having been applied. An applied class may replace it.
const builtInClassName = "berth"

func builtInClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		TypeMeta: metav1.TypeMeta{
			APIVersion: storagev1.SchemeGroupVersion.String(),
			Kind:       store.Classes.Kind,
		},
		ObjectMeta:           metav1.ObjectMeta{Name: builtInClassName},
		Provisioner:          volume.CSIDriver,
		ReclaimPolicy:        new(corev1.PersistentVolumeReclaimDelete),
		AllowVolumeExpansion: new(true),
		VolumeBindingMode:    new(storagev1.VolumeBindingImmediate),
	}
}

// ClassNamed returns a class. It returns nil if there is none, as for a name that only groups hand-written PVs.
func ClassNamed(tx store.Tx, name string) (*policy.Class, error) {
	class, err := store.OrNil(store.Classes.Get(tx, "", name))
	if class == nil && err == nil && name == builtInClassName {
		class = builtInClass()
	}
	if class == nil {
		return nil, err
	}
	return policy.ParseClass(class), nil
}

// AllClasses lists the applied classes, after the built-in one unless they replace it.
func AllClasses(tx store.Tx) ([]*storagev1.StorageClass, error) {
	classes, err := store.Classes.List(tx)
	if !slices.ContainsFunc(classes, func(c *storagev1.StorageClass) bool { return c.Name == builtInClassName }) {
		classes = slices.Insert(classes, 0, builtInClass())
	}
	return classes, err
}

// DefaultClass names the newest class that is marked as the default, or else the built-in one.
func DefaultClass(tx store.Tx) (string, error) {
	classes, err := tx.ClassesWithDefaultMark()
	best := builtInClass()
	for _, class := range classes {
		marked, _ := volume.BoolOption(class.Annotations, objects.DefaultClassKey, false)
		if marked && !class.CreationTimestamp.Time.Before(best.CreationTimestamp.Time) {
			best = class
		}
	}
	return best.Name, err
}
