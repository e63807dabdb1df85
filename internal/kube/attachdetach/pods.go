package attachdetach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
)

// This file works out which volumes each pod wants.

// A pod is a scheduled one that has not finished, and may need an attachment.
type pod struct {
	uid                   types.UID
	namespace, name, node string
	graceEnds             time.Time
	volumes               []podVolume
}

type podVolume struct {
	claim     string // "namespace/name"
	ephemeral bool
	inline    *source
}

func (c *Controller) pickPod(from *corev1.Pod) *pod {
	p := &pod{
		uid:       from.UID,
		namespace: from.Namespace,
		name:      from.Name,
		node:      from.Spec.NodeName,
		graceEnds: ptr.Deref(from.DeletionTimestamp, metav1.Time{}).Time,
	}
	for i := range from.Spec.Volumes {
		v := &from.Spec.Volumes[i]
		if name := objects.ClaimName(from, v); name != "" {
			p.volumes = append(p.volumes, podVolume{claim: from.Namespace + "/" + name, ephemeral: v.Ephemeral != nil})
		} else if s := inline(from, v); s != nil && c.Replace {
			p.volumes = append(p.volumes, podVolume{inline: s})
		}
	}
	if len(p.volumes) == 0 || api.Finished(from) {
		return nil
	}
	return p
}

// terms finds a pod by its node's name and by its claims' keys.
func (p *pod) terms() []string {
	terms := []string{p.node}
	for _, v := range p.volumes {
		if v.claim != "" {
			terms = append(terms, v.claim)
		}
	}
	return terms
}

// A claim is a bound one.
type claim struct {
	key, pv    string
	uid, owner types.UID
}

func pickClaim(from *corev1.PersistentVolumeClaim) *claim {
	if from.Status.Phase != corev1.ClaimBound {
		return nil
	}
	return &claim{
		from.Namespace + "/" + from.Name,
		from.Spec.VolumeName,
		from.UID,
		ptr.Deref(metav1.GetControllerOf(from), metav1.OwnerReference{}).UID,
	}
}

// A csiDriver is one that needs no attachment.
type csiDriver struct{}

func pickDriver(from *storagev1.CSIDriver) *csiDriver {
	if ptr.Deref(from.Spec.AttachRequired, true) {
		return nil
	}
	return &csiDriver{}
}

func (c *Controller) onPod(old, now *pod) {
	if old != nil && (now == nil || now.uid != old.uid) {
		delete(c.wanted, old.uid)
		c.step(attach.Pod{ID: attach.PodID(old.uid)})
	}
	if now != nil && (old == nil || old.uid != now.uid || !old.graceEnds.Equal(now.graceEnds)) {
		c.resolve(now)
	}
}

func (c *Controller) onClaim(old, now *claim) {
	if now != nil && (old == nil || *old != *now) {
		c.resolveAll(c.pods.Find(now.key))
	}
}

func (c *Controller) onPV(_, now *source) {
	if now != nil {
		c.resolveAll(c.pods.Find(now.claim))
	}
}

func (c *Controller) onDriver(_, now *csiDriver) {
	if now == nil {
		c.resolveAll(c.pods.All())
	}
}

func (c *Controller) resolveAll(pods []*pod) {
	for _, p := range pods {
		c.resolve(p)
	}
}

// resolve tells the machine what a pod wants. A wish, once known, lasts as long as
// the pod, whatever becomes of the claim, the PV or the driver.
func (c *Controller) resolve(p *pod) {
	wanted := c.wanted[p.uid]
	for _, v := range p.volumes {
		s := c.needed(c.sourceOf(p, v), p.node)
		if s == nil {
			continue
		}
		wanted = append(slices.DeleteFunc(wanted, func(other *source) bool { return other.id == s.id }), s)
	}
	managed := c.managed(p.node)
	wanted = slices.DeleteFunc(wanted, func(s *source) bool { return s.kind != ownKind && !managed })
	if len(wanted) == 0 && c.wanted[p.uid] == nil {
		return
	}
	c.wanted[p.uid] = wanted
	e := attach.Pod{
		ID:        attach.PodID(p.uid),
		Namespace: p.namespace,
		Name:      p.name,
		Node:      attach.NodeName(p.node),
		GraceEnds: p.graceEnds,
	}
	for _, s := range wanted {
		c.link(s, p.node).source = s
		e.Volumes = append(e.Volumes, s.volume())
	}
	c.step(e)
}

func (c *Controller) sourceOf(p *pod, v podVolume) *source {
	claim := c.claims.Get(v.claim)
	if claim == nil || v.ephemeral && claim.owner != p.uid {
		return v.inline
	}
	if s := c.pvs.Get(claim.pv); s != nil && s.claimUID == claim.uid {
		return s
	}
	return nil
}

// needed returns the source as it is for one node, or nil if it needs no attachment there.
func (c *Controller) needed(s *source, node string) *source {
	switch {
	case s == nil, s.kind == csiKind && c.drivers.Get(s.driver) != nil:
		return nil
	case s.kind == csiKind, s.kind == kubeletKind:
		return s
	}
	driver, _ := c.report(node).Inventory().Driver(s.driver)
	if !driver.Attaches {
		// The record of an attachment says so too, should the driver have gone.
		if record := c.assignments.Get(
			api.AssignmentName(berthv1.Attach, s.volumeID(), node),
		); record != nil &&
			record.Spec.Volume != nil {
			driver.RemoteDetach = record.Spec.Volume.RemoteDetach
		} else if !c.listed(
			node,
			s.id,
		) {
			return nil
		}
	}
	here := *s
	here.remote = driver.RemoteDetach
	return &here
}

// report returns a node's report, or nil.
func (c *Controller) report(node string) *berthv1.Assignment {
	return c.assignments.Get(api.ReportName(node))
}
