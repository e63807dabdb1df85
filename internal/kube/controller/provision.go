package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const provisioningFailed = "ProvisioningFailed"

// An order is a claim that is Berth's to provision, with its class.
type order struct {
	claim *corev1.PersistentVolumeClaim
	class *storagev1.StorageClass
	berthv1.Volume
}

func (c *controller) orderOf(claim *corev1.PersistentVolumeClaim) *order {
	if claim == nil || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
		return nil
	}
	class := c.classes.Get(helpers.GetPersistentVolumeClaimClass(claim))
	if class == nil {
		return nil
	}
	name := pvNameOf(claim)
	spec := objects.ForClaim(volume.IDFor(name), claim, class.Parameters, class.MountOptions)
	spec.Class = class.Name // which the claim may name in an annotation
	wipe := volume.WipeMethod(class.Parameters[volume.ParamWipe])
	o := &order{claim, class, berthv1.Volume{VolumeSpec: api.SpecToV1(spec), PV: name}}
	o.Wipe = wipe
	return o
}

func (o *order) spec() volume.Spec { return api.SpecFromV1(o.VolumeSpec) }

func (o *order) selected() string { return o.claim.Annotations[helpers.AnnSelectedNode] }

// provision makes the volume of a claim, which may be nil, and undoes what was
// begun for one that no longer wants it.
func (c *controller) provision(ctx context.Context, name string, claim *corev1.PersistentVolumeClaim) error {
	o := c.orderOf(claim)
	var current *berthv1.Assignment
	var errs []error
	for _, job := range c.jobs(name, berthv1.Provision) {
		if o != nil && current == nil && c.pvs.Get(name) == nil && c.suits(job, o) {
			current = job
		} else {
			errs = append(errs, c.retire(ctx, job, o))
		}
	}
	switch {
	case o == nil || c.pvs.Get(name) != nil:
	case current == nil:
		errs = append(errs, c.begin(ctx, o))
	case current.Outcome() == berthv1.Done:
		errs = append(errs, c.finish(ctx, current, o))
	case current.Outcome() == berthv1.NoSpace && o.selected() != "":
		errs = append(errs, c.handBack(ctx, o, errors.New(current.Describe())))
	default:
		c.explain(current, claim, provisioningFailed)
	}
	return errors.Join(errs...)
}

// suits reports whether an assignment is still the way to serve an order.
func (c *controller) suits(job *berthv1.Assignment, o *order) bool {
	v, node := job.Spec.Volume, c.nodes.Get(job.Spec.Node)
	sameVolume := api.SpecFromV1(v.VolumeSpec).SameSource(o.spec()) && v.Wipe == o.Wipe
	switch {
	case node == nil, !sameVolume, waitsForPod(o.class) && o.selected() != node.Name:
		return false
	case v.Pooled && c.checkAdoption(o) != nil:
		return false
	case o.selected() != "", job.Outcome() == berthv1.Done:
		return true
	case job.Outcome() == berthv1.NoSpace, !api.Ready(node):
		best, err := c.choose(o.spec(), topologyOf(o.class))
		return err != nil || best == node.Name
	}
	return true
}

// retire ends an assignment to provision, and has what it made deleted unless
// that is, or may become, some PV's data.
func (c *controller) retire(ctx context.Context, job *berthv1.Assignment, o *order) error {
	v := job.Spec.Volume
	pv, err := api.Fetch(ctx, c.client.Core.PersistentVolumes(), v.PV)
	if err != nil {
		return err
	}
	mayBeReused := !v.Pooled && (pv != nil || o != nil)
	belongsToPV := pv != nil && c.mayBeOn(pv, job.Spec.Node) || c.hasPV(v.ID, job.Spec.Node)
	if !job.Status.MayHaveSideEffects || mayBeReused || belongsToPV {
		return api.Remove(ctx, c.client.Assignments, job)
	}
	return c.reassign(ctx, job, func(s *berthv1.Spec) {
		s.Task, s.Volume.VolumeContext, s.Volume.Wipe = berthv1.Delete, job.Status.VolumeContext, ""
	})
}

func (c *controller) begin(ctx context.Context, o *order) error {
	node := o.selected()
	best, unplaced := c.choose(o.spec(), topologyOf(o.class))
	// Kubernetes sets this once it has found no PV to bind, and a node is chosen if one is to be.
	asked := o.claim.Annotations[helpers.AnnStorageProvisioner] == volume.CSIDriver &&
		(node != "" || !waitsForPod(o.class))
	if node == "" && unplaced != nil && (best == "" || !asked) {
		// The scheduler would only say that no node has enough storage. Agents
		// that are starting get a moment.
		if early := time.Until(o.claim.CreationTimestamp.Add(3 * time.Second)); early > 0 {
			c.volumeQueue.AddAfter(o.PV, early)
		} else {
			c.warn(o.claim, provisioningFailed, "%v", unplaced)
		}
		return nil
	} else if !asked {
		return nil
	}
	node = cmp.Or(node, best)
	if _, err := c.room(node, o.spec()); err != nil {
		return c.handBack(ctx, o, err)
	}
	driver, _ := c.inventory(node).Driver(o.Driver)
	tied, err := volume.BoolOption(o.class.Parameters, volume.ParamAffinity, false)
	o.Pooled, o.Shared = driver.Pooled, !driver.Pooled && !tied
	if err := cmp.Or(err, objects.CheckClaim(o.claim, !o.Shared)); err != nil {
		c.warn(o.claim, provisioningFailed, "%v", err)
		return nil
	}
	if err := c.checkAdoption(o); err != nil && o.Pooled {
		c.warn(o.claim, provisioningFailed, "%v", err)
		c.volumeQueue.AddAfter(o.PV, repeatEventAfter)
		return nil
	}
	// An earlier try is undone first, where that could hit this one's data.
	for _, job := range c.jobs(o.PV, berthv1.Provision, berthv1.Delete) {
		if job.Spec.Node == node || !job.Spec.Volume.Pooled {
			c.explain(job, o.claim, provisioningFailed)
			return nil
		}
	}
	if pv, err := api.Fetch(ctx, c.client.Core.PersistentVolumes(), o.PV); pv != nil || err != nil {
		return err
	}
	for _, sentence := range ignoredInOrder(o) {
		c.warn(o.claim, objects.ReasonIgnored, "%s", sentence)
	}
	err = c.assign(ctx, api.NewAssignment(berthv1.Provision, &o.Volume, node))
	return c.explainMissingFeature(err, o.PV, o.claim, provisioningFailed)
}

// handBack has the scheduler choose a node again.
func (c *controller) handBack(ctx context.Context, o *order, why error) error {
	c.warn(o.claim, provisioningFailed, "%v; the pod is scheduled anew", why)
	_, err := api.Patch(
		ctx,
		c.client.Core.PersistentVolumeClaims(o.claim.Namespace),
		o.claim,
		func(claim *corev1.PersistentVolumeClaim) {
			delete(claim.Annotations, helpers.AnnSelectedNode)
		},
	)
	return api.IgnoreNotFound(err)
}

// finish creates the PV. It names its claim, and Kubernetes binds the two.
func (c *controller) finish(ctx context.Context, job *berthv1.Assignment, o *order) error {
	// The cache may not show yet that the assignment was turned into a deletion.
	if now, err := api.Fetch(
		ctx,
		c.client.Assignments,
		job.Name,
	); now == nil ||
		now.ResourceVersion != job.ResourceVersion {
		return err
	}
	v, facts := job.Spec.Volume, volume.Facts{Capacity: job.Status.Capacity, Kept: job.Status.VolumeContext}
	secret := objects.SecretOfClass(o.class.Parameters, o.claim)
	pv := objects.PVForClaim(api.SpecFromV1(v.VolumeSpec), facts, o.claim, o.class, secret)
	pv.Finalizers, pv.Annotations[objects.ContentKey] = []string{api.Finalizer}, string(volume.ContentNew)
	pv.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion: "v1",
		Kind:       "PersistentVolumeClaim",
		Namespace:  o.claim.Namespace,
		Name:       o.claim.Name,
		UID:        o.claim.UID,
	}
	pv.Spec.NodeAffinity = topologyOf(o.class)
	if !v.Shared {
		pv.Spec.NodeAffinity, pv.Annotations[objects.NodeKey] = api.OnlyOn(job.Spec.Node), job.Spec.Node
	}
	if v.Wipe != "" {
		pv.Annotations[objects.WipeKey] = string(v.Wipe)
	}
	if len(facts.Kept) > 0 {
		options, _ := json.Marshal(v.Options) // strings always encode
		pv.Annotations[objects.OptionsKey] = string(options)
	}
	if _, err := c.client.Core.PersistentVolumes().
		Create(ctx, pv, metav1.CreateOptions{}); api.IgnoreExists(
		err,
	) != nil {
		c.warn(o.claim, provisioningFailed, "%v", err)
		return err
	} else if err == nil {
		c.events.Event(
			o.claim,
			corev1.EventTypeNormal,
			"ProvisioningSucceeded",
			strings.TrimSuffix("made volume "+pv.Name+" on node "+job.Spec.Node+"; "+job.Status.Message, "; "),
		)
	}
	return nil
}
