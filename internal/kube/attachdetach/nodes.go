package attachdetach

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// This file tells the machine of each Node's condition, and of the volumes that its kubelet has in use.

// managedKey is the annotation by which a kubelet says that it leaves attaching to a controller.
const managedKey = "volumes.kubernetes.io/controller-managed-attach-detach"

// A node is what is kept of a Node.
type node struct {
	attach.Node
	// The other fields are set only for a managed node, and only if Berth replaces Kubernetes' controller.
	managed  bool
	version  string
	inUse    []corev1.UniqueVolumeName
	attached []corev1.AttachedVolume
}

func (c *Controller) pickNode(from *corev1.Node) *node {
	outOfService := func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }
	n := &node{Node: attach.Node{
		Name:         attach.NodeName(from.Name),
		Ready:        api.Ready(from),
		OutOfService: slices.ContainsFunc(from.Spec.Taints, outOfService),
	}}
	if _, managed := from.Annotations[managedKey]; managed && c.Replace {
		n.managed, n.version = true, from.ResourceVersion
		n.inUse, n.attached = from.Status.VolumesInUse, from.Status.VolumesAttached
	}
	return n
}

// isManaged reports whether a node leaves attaching to this controller. A deleted node stays managed
// for as long as something is attached to it.
func (c *Controller) isManaged(name string) bool {
	if n := c.nodes.Get(name); n != nil {
		return n.managed
	}
	return c.Replace && (c.attachedLists[name] != nil || !c.started)
}

func (c *Controller) isReady(name string) bool {
	n := c.nodes.Get(name)
	return n != nil && n.Ready
}

// isListedAttached reports whether a volume is in a node's volumesAttached.
func (c *Controller) isListedAttached(name string, id attach.VolumeID) bool {
	n := c.nodes.Get(name)
	return n != nil &&
		slices.ContainsFunc(n.attached, func(v corev1.AttachedVolume) bool { return string(v.Name) == string(id) })
}

func (c *Controller) onNode(old, now *node) {
	name := cmp.Or(now, old).Name
	before, after := cmp.Or(old, &node{}), cmp.Or(now, &node{Node: attach.Node{Name: name, Deleted: true}})
	if now != nil && !now.managed && c.attachedLists[string(name)] != nil {
		c.disown(string(name))
	}
	c.step(after.Node)
	was := sets.New(before.inUse...)
	for _, id := range after.inUse {
		if !was.Has(id) {
			c.step(attach.Use{Key: attach.Key{Volume: attach.VolumeID(id), Node: name}, InUse: true})
		}
	}
	for id := range was.Delete(after.inUse...) {
		c.step(attach.Use{Key: attach.Key{Volume: attach.VolumeID(id), Node: name}})
	}
	if after.managed {
		c.adoptAttachedList(after, !before.managed)
	}
}

// disown leaves a node's volumes to its kubelet, attached as they are.
func (c *Controller) disown(name string) {
	delete(c.attachedLists, name)
	var keys []attach.Key
	for key, a := range c.attachments {
		if string(key.Node) == name && a.kind != ownKind {
			keys = append(keys, key)
		}
	}
	c.updateWantedOfAll(c.pods.Find(name))
	for _, key := range keys {
		if a := c.attachments[key]; a != nil {
			c.cleanups.Add(api.AssignmentName(berthv1.Attach, a.volumeID(), name))
			c.step(attach.Disown{Key: key})
		}
	}
}
