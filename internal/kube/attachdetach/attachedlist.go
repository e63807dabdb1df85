package attachdetach

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
)

// This file keeps each managed Node's status.volumesAttached, which tells kubelet that it may mount a volume.

// An attachedList is one node's volumesAttached, as the controller means it to be.
type attachedList struct {
	// writing is held during a write. The list is written whole, so only one write may be under way.
	writing sync.Mutex

	// The controller's lock guards the fields below.

	// devices has the device path of each listed volume.
	devices map[attach.VolumeID]string
	// busy is set during a write.
	busy bool
	// version is the Node's resource version after the last write.
	version string
}

// newerThan reports whether the cached Node may lack the list's last write, or one that is under way.
func (l *attachedList) newerThan(n *node) bool {
	order, err := resourceversion.CompareResourceVersion(n.version, l.version)
	return l.busy || err == nil && order <= 0
}

// patch returns the patch that stores the list in a Node.
func (l *attachedList) patch() []byte {
	var patch struct {
		Status struct {
			Attached []corev1.AttachedVolume `json:"volumesAttached"`
		} `json:"status"`
	}
	for _, id := range slices.Sorted(maps.Keys(l.devices)) {
		attached := corev1.AttachedVolume{Name: corev1.UniqueVolumeName(id), DevicePath: l.devices[id]}
		patch.Status.Attached = append(patch.Status.Attached, attached)
	}
	data, _ := json.Marshal(patch) // Plain data always encodes.
	return data
}

var errNotManaged = errors.New("the node does its own attaching")

// adoptAttachedList takes over what others have written to a node's volumesAttached, and tells the machine of the
// differences. First is set if the node has only just become managed.
func (c *Controller) adoptAttachedList(n *node, first bool) {
	name := string(n.Name)
	if c.attachedLists[name] == nil {
		c.attachedLists[name] = &attachedList{}
	}
	if first {
		c.updateWantedOfAll(c.pods.Find(name)) // Otherwise the volumes that are found below would look unwanted.
	}
	l := c.attachedLists[name]
	if l.newerThan(n) {
		return
	}
	meant := l.devices
	l.devices = make(map[attach.VolumeID]string, len(n.attached))
	for _, v := range n.attached {
		id := attach.VolumeID(v.Name)
		if _, known := meant[id]; !known {
			c.reportFound(fromUniqueName(id), name, attach.Confirmed, time.Time{})
		}
		l.devices[id] = v.DevicePath
	}
	for id := range meant {
		if _, still := l.devices[id]; !still {
			c.step(attach.Doubt{Key: attach.Key{Volume: id, Node: n.Name}})
		}
	}
}

// writeAttachedList puts a volume into a node's volumesAttached, or with a nil device takes it out. It
// reports whether the node has the volume in use once that is stored.
func (c *Controller) writeAttachedList(ctx context.Context, key attach.Key, device *string) (inUse bool, err error) {
	c.mu.Lock()
	l := c.attachedLists[string(key.Node)]
	c.mu.Unlock()
	if l == nil {
		if c.nodes.Get(string(key.Node)) != nil {
			return true, errNotManaged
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
	patch := l.patch()
	l.busy = true
	c.mu.Unlock()

	stored, err := c.client.Core.Nodes().
		Patch(ctx, string(key.Node), types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")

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
		c.adoptAttachedList(n, false) // Changes that arrived during the write were skipped.
	}
	if _, managed := stored.Annotations[managedKey]; !managed {
		return true, errNotManaged
	}
	return slices.Contains(stored.Status.VolumesInUse, corev1.UniqueVolumeName(key.Volume)), nil
}
