package attachdetach

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/watchcache"
)

// This file reads Nodes, and writes their status.volumesAttached.

const managedKey = "volumes.kubernetes.io/controller-managed-attach-detach"

type node struct {
	attach.Node
	// The rest is set only where Berth stands in for Kubernetes' controller.
	managed  bool
	version  string
	inUse    []corev1.UniqueVolumeName
	attached []corev1.AttachedVolume
}

func (c *Controller) pickNode(from *corev1.Node) *node {
	n := &node{Node: attach.Node{
		Name:  attach.NodeName(from.Name),
		Ready: api.Ready(from),
		OutOfService: slices.ContainsFunc(
			from.Spec.Taints,
			func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService },
		),
	}}
	if _, managed := from.Annotations[managedKey]; managed && c.Replace {
		n.managed, n.version, n.inUse, n.attached = true, from.ResourceVersion, from.Status.VolumesInUse, from.Status.VolumesAttached
	}
	return n
}

// A ledger is one managed node's volumesAttached, as it is meant to be.
type ledger struct {
	writing sync.Mutex // the list is written whole, so one write goes at a time

	// These are under the controller's lock.
	devices map[attach.VolumeID]string
	busy    bool
	version string // of the Node, after the last write
}

// managed reports whether a node leaves attaching to a controller. A deleted one
// does for as long as something is attached to it.
func (c *Controller) managed(name string) bool {
	if n := c.nodes.Get(name); n != nil {
		return n.managed
	}
	return c.Replace && (c.ledgers[name] != nil || c.started.IsZero())
}

func (c *Controller) listed(name string, id attach.VolumeID) bool {
	n := c.nodes.Get(name)
	return n != nil &&
		slices.ContainsFunc(n.attached, func(v corev1.AttachedVolume) bool { return string(v.Name) == string(id) })
}

func (c *Controller) onNode(old, now *node) {
	name := cmp.Or(now, old).Name
	before, after := cmp.Or(old, &node{}), cmp.Or(now, &node{Node: attach.Node{Name: name, Deleted: true}})
	if now != nil && !now.managed && c.ledgers[string(name)] != nil {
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
		c.compare(after, !before.managed)
	}
}

// compare adopts what others have written to a node's volumesAttached.
func (c *Controller) compare(n *node, first bool) {
	name := string(n.Name)
	if c.ledgers[name] == nil {
		c.ledgers[name] = &ledger{}
	}
	if first {
		c.resolveAll(c.pods.Find(name)) // so that nothing that is found looks unwanted
	}
	l := c.ledgers[name]
	if newer, err := resourceversion.CompareResourceVersion(n.version, l.version); l.busy || err == nil && newer <= 0 {
		return
	}
	meant := l.devices
	l.devices = make(map[attach.VolumeID]string, len(n.attached))
	for _, v := range n.attached {
		id := attach.VolumeID(v.Name)
		if _, known := meant[id]; !known {
			c.found(named(id), name, attach.Confirmed, time.Time{})
		}
		l.devices[id] = v.DevicePath
	}
	for id := range meant {
		if _, still := l.devices[id]; !still {
			c.step(attach.Doubt{Key: attach.Key{Volume: id, Node: n.Name}})
		}
	}
}

// disown leaves a node's volumes to its kubelet, attached as they are.
func (c *Controller) disown(name string) {
	delete(c.ledgers, name)
	var keys []attach.Key
	for key, l := range c.links {
		if string(key.Node) == name && l.kind != ownKind {
			keys = append(keys, key)
		}
	}
	c.resolveAll(c.pods.Find(name))
	for _, key := range keys {
		if l := c.links[key]; l != nil {
			c.chores.Add(api.AssignmentName(berthv1.Attach, l.volumeID(), name))
			c.step(attach.Disown{Key: key})
		}
	}
}

// list puts a volume into a node's volumesAttached, or with a nil device takes it
// out. It returns whether the node has the volume in use once that is stored.
func (c *Controller) list(ctx context.Context, key attach.Key, device *string) (inUse bool, err error) {
	c.mu.Lock()
	l := c.ledgers[string(key.Node)]
	c.mu.Unlock()
	if l == nil {
		if c.nodes.Get(string(key.Node)) != nil {
			return true, errors.New("the node does its own attaching")
		}
		return false, nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()

	c.mu.Lock()
	delete(l.devices, key.Volume)
	if device != nil {
		l.devices[key.Volume] = *device
	}
	var patch struct {
		Status struct {
			Attached []corev1.AttachedVolume `json:"volumesAttached"`
		} `json:"status"`
	}
	for _, id := range slices.Sorted(maps.Keys(l.devices)) {
		patch.Status.Attached = append(
			patch.Status.Attached,
			corev1.AttachedVolume{Name: corev1.UniqueVolumeName(id), DevicePath: l.devices[id]},
		)
	}
	l.busy = true
	c.mu.Unlock()

	data, _ := json.Marshal(patch) // plain data always encodes
	stored, err := c.client.Core.Nodes().
		Patch(ctx, string(key.Node), types.StrategicMergePatchType, data, metav1.PatchOptions{}, "status")

	c.mu.Lock()
	defer c.mu.Unlock()
	l.busy = false
	if err != nil {
		if device == nil {
			err = api.IgnoreNotFound(err)
		}
		return false, err
	}
	l.version = stored.ResourceVersion
	if n := c.nodes.Get(string(key.Node)); n != nil && n.managed {
		c.compare(n, false) // what came during the write
	}
	if _, managed := stored.Annotations[managedKey]; !managed {
		return true, errors.New("the node does its own attaching")
	}
	return slices.Contains(stored.Status.VolumesInUse, corev1.UniqueVolumeName(key.Volume)), nil
}

// watchForStock warns when Kubernetes' own controller shows signs of life.
func (c *Controller) watchForStock(ctx context.Context) <-chan struct{} {
	const warning = "Kubernetes' attach/detach controller seems to be running beside Berth's; " +
		"give kube-controller-manager --controllers=*,-persistentvolume-attach-detach-controller, or run Berth without --replace-attach-detach"
	events := watchcache.Watch[*corev1.Event](c.client.Core.Events(""), "source=attachdetach-controller")
	since := time.Now()
	watchcache.Pick(events, func(e *corev1.Event) *struct{} {
		if e.LastTimestamp.After(since) {
			slog.Warn(warning)
			c.events.Event(&e.InvolvedObject, corev1.EventTypeWarning, "TwoAttachDetachControllers", warning)
		}
		return nil
	}, nil)
	return events.Start(ctx)
}
