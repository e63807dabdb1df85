package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file says which nodes can have a volume, to the scheduler and to the controller itself.

func (c *controller) inventory(node string) *berthv1.Inventory {
	if report := c.assignments.Get(api.ReportName(node)); report != nil {
		return report.Status.Inventory
	}
	return nil
}

// room returns the largest volume of a kind that a node can make, or why it can make none.
func (c *controller) room(node string, spec volume.Spec) (int64, error) {
	inventory := c.inventory(node)
	d, has := inventory.Driver(spec.Driver)
	switch {
	case inventory == nil:
		return 0, fmt.Errorf("node %s has no Berth agent that has reported", node)
	case !has:
		return 0, fmt.Errorf(
			"node %s has no driver %s; %s",
			node,
			spec.Driver,
			suggest(spec.Driver, inventory.Drivers, func(d berthv1.Driver) string { return d.Name }),
		)
	case d.Problem != "":
		return 0, fmt.Errorf("on node %s: %s", node, d.Problem)
	case !d.Pooled:
		return volume.MaxSize, nil
	}
	name := pool.NameFor(spec)
	i := slices.IndexFunc(inventory.Pools, func(p berthv1.Pool) bool { return p.Name == name })
	if i < 0 {
		return 0, fmt.Errorf(
			"node %s has no pool %s; %s",
			node,
			name,
			suggest(name, inventory.Pools, func(p berthv1.Pool) string { return p.Name }),
		)
	}
	p := inventory.Pools[i]
	if p.Problem != "" {
		return 0, fmt.Errorf("on node %s: %s", node, p.Problem)
	} else if driver.IsThin(spec) {
		return volume.MaxSize, nil
	}
	return driver.Largest(p.Free, spec), nil
}

func suggest[T any](word string, among []T, name func(T) string) string {
	names := make([]string, len(among))
	for i, item := range among {
		names[i] = name(item)
	}
	return volume.Suggest(word, names)
}

// choose returns the Ready node with most room for a volume, among those that the
// affinity allows. The error says why there is none, or why even that is too small.
func (c *controller) choose(spec volume.Spec, affinity *corev1.VolumeNodeAffinity) (best string, err error) {
	most, why := int64(-1), errors.New("no Ready node is allowed")
	for _, node := range c.nodes.All() {
		if !api.Ready(node) || !api.Allows(affinity, node) || node.Spec.Unschedulable && spec.Size > 0 {
			continue
		}
		if room, err := c.room(node.Name, spec); err != nil {
			why = err
		} else if room > most {
			best, most = node.Name, room
		}
	}
	if best == "" {
		return "", fmt.Errorf("no node can serve it: %w", why)
	} else if most < spec.Size {
		return best, fmt.Errorf(
			"no node has room for %s; the most is %s, on node %s, once the filesystem's own needs are taken off (see `kubectl berth pools`)",
			volume.FormatSize(spec.Size),
			volume.FormatSize(most),
			best,
		)
	}
	return best, nil
}

// mayBeOn reports whether a PV's annotation or its affinity puts its data on a node.
func (c *controller) mayBeOn(pv *corev1.PersistentVolume, node string) bool {
	return pv.Annotations[objects.NodeKey] == node || api.Admits(pv, node, c.nodes.Get(node))
}

// checkAnnotatedNode fails if a PV's affinity contradicts the node in its annotation.
func (c *controller) checkAnnotatedNode(pv *corev1.PersistentVolume) error {
	return api.CheckNode(pv, c.nodes.Get(pv.Annotations[objects.NodeKey]), c.nodes.All)
}

// topologyOf returns a class's allowed topologies as an affinity, or nil.
func topologyOf(class *storagev1.StorageClass) *corev1.VolumeNodeAffinity {
	if len(class.AllowedTopologies) == 0 {
		return nil
	}
	required := &corev1.NodeSelector{}
	for _, topology := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, e := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(
				term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values},
			)
		}
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, term)
	}
	return &corev1.VolumeNodeAffinity{Required: required}
}

func waitsForPod(class *storagev1.StorageClass) bool {
	return ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

const driverLabel = "csi.storage.k8s.io/drivername"

func pickCapacity(capacity *storagev1.CSIStorageCapacity) *storagev1.CSIStorageCapacity {
	if capacity.Labels[driverLabel] == volume.CSIDriver && capacity.Annotations[objects.NodeKey] != "" {
		return capacity
	}
	return nil
}

// publishCapacity keeps one CSIStorageCapacity for each class that a node can
// serve. Without one, the scheduler sends no pod of that class there.
func (c *controller) publishCapacity(ctx context.Context, node string) error {
	client := c.client.Storage.CSIStorageCapacities(c.Namespace)
	stale := c.capacities.Find(node)
	var errs []error
	for _, class := range c.classes.All() {
		room, err := c.room(node, objects.FromAttributes(class.Parameters))
		if err != nil || c.nodes.Get(node) == nil || !waitsForPod(class) {
			continue
		}
		name, size := "berth-"+volume.Digest(20, class.Name, node), new(volume.Quantity(room/volume.MiB*volume.MiB))
		stale = slices.DeleteFunc(stale, func(o *storagev1.CSIStorageCapacity) bool { return o.Name == name })
		if have := c.capacities.Get(c.Namespace + "/" + name); have != nil {
			_, err = api.Patch(
				ctx,
				client,
				have,
				func(o *storagev1.CSIStorageCapacity) { o.Capacity, o.MaximumVolumeSize = size, size },
			)
		} else {
			_, err = client.Create(ctx, &storagev1.CSIStorageCapacity{
				ObjectMeta: metav1.ObjectMeta{
					Name:            name,
					Labels:          map[string]string{driverLabel: volume.CSIDriver},
					Annotations:     map[string]string{objects.NodeKey: node},
					OwnerReferences: ownedBy(c.nodes.Get(node)),
				},
				NodeTopology: &metav1.LabelSelector{
					MatchLabels: map[string]string{api.TopologyKey: api.TopologyValue(node)},
				},
				StorageClassName:  class.Name,
				Capacity:          size,
				MaximumVolumeSize: size,
			}, metav1.CreateOptions{})
		}
		errs = append(errs, api.IgnoreExists(err))
	}
	for _, o := range stale {
		errs = append(errs, api.Remove(ctx, client, o))
	}
	return errors.Join(errs...)
}

func ownedBy(node *corev1.Node) []metav1.OwnerReference {
	if node == nil {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
}
