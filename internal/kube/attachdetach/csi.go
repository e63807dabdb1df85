package attachdetach

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
)

// This file attaches through VolumeAttachments, which other drivers' attachers serve.

type attachment struct {
	uid                types.UID
	name, node, pv     string
	inline             attach.VolumeID
	created            time.Time
	attached, deleting bool
	problem            string // with what is asked of it now
}

func pickAttachment(from *storagev1.VolumeAttachment) *attachment {
	a := &attachment{
		uid:      from.UID,
		name:     from.Name,
		node:     from.Spec.NodeName,
		pv:       ptr.Deref(from.Spec.Source.PersistentVolumeName, ""),
		created:  from.CreationTimestamp.Time,
		attached: from.Status.Attached,
		deleting: from.DeletionTimestamp != nil,
	}
	if spec := from.Spec.Source.InlineVolumeSpec; spec != nil && spec.CSI != nil {
		a.inline = foreign(&corev1.PersistentVolume{Spec: *spec}).id
	}
	failure := from.Status.AttachError
	if a.deleting {
		failure = from.Status.DetachError
	}
	if failure != nil {
		a.problem = cmp.Or(failure.Message, "the attacher gives no reason")
	}
	return a
}

func (a *attachment) stands() bool { return a != nil && a.attached && !a.deleting }

func (c *Controller) onAttachment(old, now *attachment) {
	a := cmp.Or(now, old)
	s := c.pvs.Get(a.pv)
	if a.inline != "" {
		s = named(a.inline)
	} else if key, awaited := c.awaited[a.name]; awaited {
		s = named(key.Volume) // its PV may have gone
	}
	if s == nil || s.kind != csiKind || s.attachmentName(attach.NodeName(a.node)) != a.name || !c.managed(a.node) {
		return
	}
	key := s.key(a.node)
	switch {
	case c.poke(key):
	case old == nil:
		if c.drivers.Get(s.driver) == nil {
			c.found(s, a.node, attach.Uncertain, a.created)
		}
	case now == nil || old.stands() != now.stands():
		c.step(attach.Doubt{Key: key})
	}
}

// await has a VolumeAttachment's changes reach a call, whatever becomes of its PV.
func (c *Controller) await(j *job) (name string) {
	name = j.attachmentName(j.Node)
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.links[j.Key]; l != nil && l.job == j {
		c.awaited[name] = j.Key
	}
	return name
}

func (c *Controller) createAttachment(ctx context.Context, j *job) error {
	name := c.await(j)
	a := c.attachments.Get(name)
	switch {
	case a == nil:
	case a.stands():
		return nil
	case a.problem != "":
		return errors.New(a.problem)
	default:
		return errPending // for the attacher, or for the end of an earlier detach
	}
	from := storagev1.VolumeAttachmentSource{InlineVolumeSpec: j.inline}
	if j.inline == nil {
		from.PersistentVolumeName = &j.name
	}
	_, err := c.client.Storage.VolumeAttachments().Create(ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: j.driver, NodeName: string(j.Node), Source: from},
	}, metav1.CreateOptions{})
	c.queue.AddAfter(j.Key, time.Minute) // should it come and go unseen
	return cmp.Or(api.IgnoreExists(err), errPending)
}

// deleteAttachment succeeds once the object has gone, since only that proves the detach.
func (c *Controller) deleteAttachment(ctx context.Context, j *job) error {
	name := c.await(j)
	switch a := c.attachments.Get(name); {
	case a == nil && j.seen:
		return nil
	case a != nil && a.deleting && a.problem != "":
		return errors.New(a.problem)
	case a != nil && (a.deleting || a.uid == j.uid):
		j.seen = true
		return errPending
	case a != nil:
		j.seen, j.uid = true, a.uid
	}
	err := c.client.Storage.VolumeAttachments().Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if !j.seen {
		c.queue.AddAfter(j.Key, time.Second)
	}
	return cmp.Or(err, errPending)
}
