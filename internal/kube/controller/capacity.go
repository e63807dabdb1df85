package controller

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// driverLabel is how Kubernetes knows whose a CSIStorageCapacity is.
const driverLabel = "csi.storage.k8s.io/drivername"

// publishCapacity keeps one CSIStorageCapacity for each class that a node can serve. Without one, the scheduler sends
// no pod of that class there.
func (c *controller) publishCapacity(ctx context.Context, nodeName string) error {
	node, stale := c.nodes.Get(nodeName), c.capacities.Find(nodeName)
	storage := c.storageOf(nodeName)
	var errs []error
	for _, class := range c.classes.All() {
		if node == nil || !class.IsBerths || !class.WaitsForPod {
			continue
		}
		room, err := storage.Room(class.Template)
		if err != nil {
			continue
		}
		want := newCapacity(node, class.Name, room)
		stale = slices.DeleteFunc(stale, func(o *storagev1.CSIStorageCapacity) bool { return o.Name == want.Name })
		errs = append(errs, c.putCapacity(ctx, want))
	}
	for _, o := range stale {
		errs = append(errs, api.Remove(ctx, c.client.Storage.CSIStorageCapacities(c.Namespace), o))
	}
	return errors.Join(errs...)
}

func newCapacity(node *corev1.Node, class string, room int64) *storagev1.CSIStorageCapacity {
	size := new(volume.Quantity(room / volume.MiB * volume.MiB))
	onlyThisNode := map[string]string{api.TopologyKey: api.TopologyValue(node.Name)}
	return &storagev1.CSIStorageCapacity{
		ObjectMeta: metav1.ObjectMeta{
			Name:            "berth-" + volume.Digest(20, class, node.Name),
			Labels:          map[string]string{driverLabel: volume.CSIDriver},
			Annotations:     map[string]string{objects.NodeKey: node.Name},
			OwnerReferences: ownedBy(node),
		},
		NodeTopology:      &metav1.LabelSelector{MatchLabels: onlyThisNode},
		StorageClassName:  class,
		Capacity:          size,
		MaximumVolumeSize: size,
	}
}

func (c *controller) putCapacity(ctx context.Context, want *storagev1.CSIStorageCapacity) (err error) {
	client := c.client.Storage.CSIStorageCapacities(c.Namespace)
	if have := c.capacities.Get(c.Namespace + "/" + want.Name); have != nil {
		_, err = api.Patch(ctx, client, have, func(o *storagev1.CSIStorageCapacity) {
			o.Capacity, o.MaximumVolumeSize = want.Capacity, want.MaximumVolumeSize
		})
		return err
	}
	_, err = client.Create(ctx, want, metav1.CreateOptions{})
	return api.IgnoreExists(err)
}

// ownedBy has Kubernetes delete an object together with its node.
func ownedBy(node *corev1.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
}
