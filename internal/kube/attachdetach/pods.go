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

// A pod is what is kept of a scheduled Pod that has not finished, and may need an attachment.
type pod struct {
	uid                   types.UID
	namespace, name, node string
	graceEnds             time.Time
	volumes               []podVolume
}

// A podVolume is a claim, or a volume that is written in the pod itself.
type podVolume struct {
	// claim is the claim's "namespace/name".
	claim string
	// ephemeral is set for a generic ephemeral volume, whose claim counts only if the pod owns it.
	ephemeral bool
	inline    *attachable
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
		} else if s := fromPodVolume(from, v); s != nil && c.Replace {
			p.volumes = append(p.volumes, podVolume{inline: s})
		}
	}
	if len(p.volumes) == 0 || api.Finished(from) {
		return nil
	}
	return p
}

// indexTerms lets a pod be found by its node's name, and by the "namespace/name" of each of its claims.
func (p *pod) indexTerms() []string {
	terms := []string{p.node}
	for _, v := range p.volumes {
		if v.claim != "" {
			terms = append(terms, v.claim)
		}
	}
	return terms
}

// A claim is what is kept of a bound PersistentVolumeClaim.
type claim struct {
	key, pv    string
	uid, owner types.UID
}

func pickClaim(from *corev1.PersistentVolumeClaim) *claim {
	if from.Status.Phase != corev1.ClaimBound {
		return nil
	}
	return &claim{
		key:   from.Namespace + "/" + from.Name,
		pv:    from.Spec.VolumeName,
		uid:   from.UID,
		owner: ptr.Deref(metav1.GetControllerOf(from), metav1.OwnerReference{}).UID,
	}
}

// An attachlessDriver stands for a CSIDriver whose volumes need no attachment.
type attachlessDriver struct{}

func pickAttachlessDriver(from *storagev1.CSIDriver) *attachlessDriver {
	if ptr.Deref(from.Spec.AttachRequired, true) {
		return nil
	}
	return &attachlessDriver{}
}

func (c *Controller) onPod(old, now *pod) {
	if old != nil && (now == nil || now.uid != old.uid) {
		delete(c.wanted, old.uid)
		c.step(attach.Pod{ID: attach.PodID(old.uid)})
	}
	if now != nil && (old == nil || old.uid != now.uid || !old.graceEnds.Equal(now.graceEnds)) {
		c.updateWanted(now)
	}
}

func (c *Controller) onClaim(old, now *claim) {
	if now != nil && (old == nil || *old != *now) {
		c.updateWantedOfAll(c.pods.Find(now.key))
	}
}

func (c *Controller) onPV(_, now *attachable) {
	if now != nil {
		c.updateWantedOfAll(c.pods.Find(now.claim))
	}
}

func (c *Controller) onAttachlessDriver(_, now *attachlessDriver) {
	if now == nil {
		c.updateWantedOfAll(c.pods.All())
	}
}

func (c *Controller) updateWantedOfAll(pods []*pod) {
	for _, p := range pods {
		c.updateWanted(p)
	}
}

// updateWanted tells the machine which volumes a pod wants. Once a volume is wanted, it stays so for as long as the
// pod lasts, whatever becomes of the claim, the PV or the driver.
func (c *Controller) updateWanted(p *pod) {
	wanted := c.wanted[p.uid]
	for _, v := range p.volumes {
		s := c.asNeededOn(c.attachableOf(p, v), p.node)
		if s == nil {
			continue
		}
		wanted = append(slices.DeleteFunc(wanted, func(other *attachable) bool { return other.id == s.id }), s)
	}
	managed := c.isManaged(p.node)
	wanted = slices.DeleteFunc(wanted, func(s *attachable) bool { return s.kind != ownKind && !managed })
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
		c.attachmentOf(s, p.node).attachable = s
		e.Volumes = append(e.Volumes, s.volume())
	}
	c.step(e)
}

// attachableOf returns one of a pod's volumes, or nil while its claim and a PV are not bound to each other.
func (c *Controller) attachableOf(p *pod, v podVolume) *attachable {
	claim := c.claims.Get(v.claim)
	if claim == nil || v.ephemeral && claim.owner != p.uid {
		return v.inline
	}
	if s := c.pvs.Get(claim.pv); s != nil && s.claimUID == claim.uid {
		return s
	}
	return nil
}

// asNeededOn returns a volume with what one node's driver promises, or nil if it needs no attachment on that node.
func (c *Controller) asNeededOn(s *attachable, node string) *attachable {
	switch {
	case s == nil, s.kind == csiKind && c.attachlessDrivers.Get(s.driver) != nil:
		return nil
	case s.kind == csiKind, s.kind == kubeletKind:
		return s
	}
	driver, _ := c.report(node).Inventory().Driver(s.driver)
	onNode := *s
	// The driver may have been removed from the node, so an attachment that exists counts as well.
	switch record := c.assignments.Get(api.AssignmentName(berthv1.Attach, s.volumeID(), node)); {
	case driver.Attaches:
		onNode.remoteDetach = driver.RemoteDetach
	case record != nil && record.Spec.Volume != nil:
		onNode.remoteDetach = record.Spec.Volume.RemoteDetach
	case c.isListedAttached(node, s.id):
		onNode.remoteDetach = driver.RemoteDetach
	default:
		return nil
	}
	return &onNode
}

// report returns a node's report, or nil.
func (c *Controller) report(node string) *berthv1.Assignment {
	return c.assignments.Get(api.ReportName(node))
}
