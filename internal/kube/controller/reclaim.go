package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	failedDelete = "VolumeFailedDelete"
	// localPVs is the term that finds local and hostPath PVs.
	localPVs = "local PVs"
)

func localPath(pv *corev1.PersistentVolume) string {
	switch {
	case pv.Spec.Local != nil:
		return pv.Spec.Local.Path
	case pv.Spec.HostPath != nil:
		return pv.Spec.HostPath.Path
	}
	return ""
}

func released(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != "" &&
		(pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed)
}

func toReclaim(pv *corev1.PersistentVolume) bool {
	return released(pv) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func (c *controller) remove(ctx context.Context, jobs ...*berthv1.Assignment) error {
	var errs []error
	for _, job := range jobs {
		errs = append(errs, api.Remove(ctx, c.client.Assignments, job))
	}
	return errors.Join(errs...)
}

// tidy drops the assignments of a PV that has gone. A deletion stays until it is
// done, so that a node that returns leaks nothing.
func (c *controller) tidy(ctx context.Context, name string) error {
	var errs []error
	for _, job := range c.jobs(name, berthv1.Delete, berthv1.Wipe) {
		if v := job.Spec.Volume; job.Spec.Task == berthv1.Wipe || job.Outcome() == berthv1.Done {
			errs = append(errs, c.remove(ctx, job))
		} else if v.Shared && !c.ready(job.Spec.Node) {
			node, err := c.choose(volume.Spec{Driver: v.Driver}, nil)
			if err == nil {
				err = c.assign(ctx, api.NewAssignment(berthv1.Delete, v, node))
			}
			if err == nil {
				err = c.remove(ctx, job)
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (c *controller) ready(name string) bool {
	node := c.nodes.Get(name)
	return node != nil && api.Ready(node)
}

// reclaim deletes or wipes the volume of a released PV, and then the PV.
func (c *controller) reclaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	var job *berthv1.Assignment
	var others []*berthv1.Assignment
	var doubt error
	if toReclaim(pv) {
		doubt = c.checkErasable(pv)
	}
	node := pv.Annotations[objects.NodeKey]
	source, _ := objects.FromPV(pv) // only kinds that it knows are picked
	for _, candidate := range c.assignments.Find(byID(source.ID)) {
		switch of, task := candidate.Spec.Volume.PVUID, candidate.Spec.Task; {
		case task != berthv1.Delete && task != berthv1.Wipe:
		case of == pv.UID && toReclaim(pv) && doubt == nil && (node == "" || node == candidate.Spec.Node):
			job = candidate
		// Whatever was to be reclaimed for an earlier PV is now this one's data. A
		// deletion without a PV undoes a first try on another node.
		case of != "", candidate.Outcome() == berthv1.Done, c.mayBeOn(pv, candidate.Spec.Node):
			others = append(others, candidate)
		}
	}
	if err := c.remove(ctx, others...); err != nil || len(others) > 0 || len(c.jobs(pv.Name, berthv1.Provision)) > 0 {
		return err
	}
	switch {
	case !toReclaim(pv):
		return c.letGo(ctx, pv)
	case doubt != nil:
		c.warn(pv, failedDelete, "%v", doubt)
		c.volumeQueue.AddAfter(pv.Name, repeatEventAfter)
		return nil
	case job == nil:
		return c.beginReclaim(ctx, pv)
	case job.Outcome() == berthv1.Done, pv.DeletionTimestamp != nil && node != "" && c.nodes.Get(node) == nil:
		return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
	}
	if job.Spec.Volume.Shared && !c.ready(job.Spec.Node) {
		return c.remove(ctx, job) // another node can do it
	}
	c.explain(job, pv, failedDelete)
	if job.Spec.Task != berthv1.Wipe || job.Outcome() == berthv1.Working {
		return nil
	}
	return c.reassign(ctx, job, func(s *berthv1.Spec) {
		// None is dropped: a PV that has gone may have been retained, or be about to return.
		neighbours := c.neighbours(pv, job.Spec.Node)
		maps.Copy(neighbours, s.Volume.Neighbours)
		s.Volume.Neighbours = neighbours
		// A method that the node does not know may have been corrected.
		s.Volume.Wipe = cmp.Or(c.wipeMethod(pv), s.Volume.Wipe)
	})
}

// checkErasable fails if it is not certain that a released PV's data is that PV's
// alone, and where the PV says that it is.
func (c *controller) checkErasable(pv *corev1.PersistentVolume) error {
	if err := api.CheckHandle(pv, c.sameVolume(pv)); err != nil {
		return err
	}
	if err := c.checkAnnotatedNode(pv); err != nil {
		return fmt.Errorf("its data stays: %w", err)
	}
	return nil
}

// sameVolume returns the PVs that have the handle of one of Berth's, itself among them.
func (c *controller) sameVolume(pv *corev1.PersistentVolume) []*corev1.PersistentVolume {
	if !objects.IsBerthCSI(pv) {
		return nil
	}
	return c.pvs.Find(byID(volume.IDFor(pv.Spec.CSI.VolumeHandle)))
}

// wipeMethod returns a PV's own method, or else its class's.
func (c *controller) wipeMethod(pv *corev1.PersistentVolume) volume.WipeMethod {
	ofClass := ptr.Deref(c.classWipes.Get(helpers.GetPersistentVolumeClass(pv)), "")
	return cmp.Or(volume.WipeMethod(pv.Annotations[objects.WipeKey]), ofClass)
}

// neighbours returns the paths of the other PVs that may be on a node.
func (c *controller) neighbours(pv *corev1.PersistentVolume, node string) map[string]string {
	paths := map[string]string{}
	for _, other := range c.pvs.Find(localPVs) {
		if other.Name != pv.Name && (c.nodes.Get(node) == nil || c.mayBeOn(other, node)) {
			paths["persistentvolume/"+other.Name] = localPath(other)
		}
	}
	return paths
}

// letGo lets a PV whose data stays be deleted.
func (c *controller) letGo(ctx context.Context, pv *corev1.PersistentVolume) error {
	if pv.DeletionTimestamp == nil || !slices.Contains(pv.Finalizers, api.Finalizer) ||
		pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != "" && !released(pv) {
		return nil
	}
	// The agent must hear that a disk was used before the last word of that goes.
	if report := c.assignments.Get(
		api.ReportName(pv.Annotations[objects.NodeKey]),
	); discovered(pv) && bound(pv) && report != nil &&
		!slices.Contains(report.Spec.Bound, pv.Name) {
		return nil
	}
	return api.Remove(ctx, c.client.Core.PersistentVolumes(), pv)
}

func (c *controller) beginReclaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	if pv.Spec.HostPath != nil {
		return nil // Kubernetes' own affair
	}
	v, err := api.VolumeOf(pv)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.assignments.Find(byID(v.ID)), (*berthv1.Assignment).HoldsVolume) {
		return nil // the detach comes first, also that of another PV with this handle
	}
	v.PVUID, v.Wipe = pv.UID, volume.WipeMethod(pv.Annotations[objects.WipeKey])
	task, prepare := berthv1.Delete, c.toDelete
	if pv.Spec.Local != nil {
		task, prepare = berthv1.Wipe, c.toWipe
	}
	node, err := prepare(pv, v)
	if err != nil {
		c.warn(pv, failedDelete, "%v", err)
		node = ""
	}
	if node == "" {
		return nil
	}
	// An adopted image has no method of its own. Data that is not on the node cannot be wiped.
	if driver, _ := c.inventory(node).Driver(v.Driver); task == berthv1.Wipe || driver.Pooled {
		v.Wipe = c.wipeMethod(pv)
	}
	// The cache may show a PV that has been bound again, or set to Retain, as it was.
	if now, err := api.Fetch(
		ctx,
		c.client.Core.PersistentVolumes(),
		pv.Name,
	); now == nil ||
		now.ResourceVersion != pv.ResourceVersion {
		return err
	}
	// So may its phase, for a moment after it has been given to another claim.
	ref := pv.Spec.ClaimRef
	if claim, err := api.Fetch(
		ctx,
		c.client.Core.PersistentVolumeClaims(ref.Namespace),
		ref.Name,
	); claim != nil && claim.UID == ref.UID ||
		err != nil {
		return err
	}
	err = c.assign(ctx, api.NewAssignment(task, v, node))
	return c.explainMissingFeature(err, pv.Name, pv, failedDelete)
}

// toDelete completes the volume of a PV that Berth made, and says where to delete it.
func (c *controller) toDelete(pv *corev1.PersistentVolume, v *berthv1.Volume) (string, error) {
	if pv.Annotations[objects.ProvisionedByKey] != volume.CSIDriver {
		//nolint:staticcheck // The capital letter belongs to a name.
		return "", errors.New("Berth did not make this volume, and never deletes one; the data stays")
	}
	if options := pv.Annotations[objects.OptionsKey]; options != "" {
		v.VolumeContext, v.Options = v.Options, nil
		if json.Unmarshal([]byte(options), &v.Options) != nil {
			return "", fmt.Errorf("its annotation %s is damaged", objects.OptionsKey)
		}
	}
	v.Dynamic, v.MustExist = true, false
	return c.nodeFor(pv, v)
}

// toWipe does the same for a local PV. It names no node while that must wait.
func (c *controller) toWipe(pv *corev1.PersistentVolume, v *berthv1.Volume) (string, error) {
	node := pv.Annotations[objects.NodeKey]
	switch by := pv.Annotations[objects.ProvisionedByKey]; {
	case discovered(pv):
		v.Discovered, v.Drive = true, pv.Annotations[objects.DriveKey]
		if report := c.assignments.Get(
			api.ReportName(node),
		); report != nil &&
			slices.Contains(report.Spec.Bound, pv.Name) {
			return "", nil
		}
	case by != "":
		return "", nil // its provisioner's affair
	case !slices.Contains(c.WipeClasses, pv.Spec.StorageClassName):
		return "", fmt.Errorf(
			"its data stays: Berth wipes a hand-written local PV only if its class, %q, is given to --wipe-class",
			pv.Spec.StorageClassName,
		)
	default:
		var err error
		if node, err = c.onlyNode(pv); err != nil {
			return "", fmt.Errorf("its data stays: %w; empty it by hand and delete the PV", err)
		}
	}
	v.Shared, v.Neighbours = false, c.neighbours(pv, node)
	return node, nil
}

// onlyNode returns the node that a PV's affinity names, if it can mean no other.
// It is not enough that just one matches today.
func (c *controller) onlyNode(pv *corev1.PersistentVolume) (string, error) {
	names := func(r corev1.NodeSelectorRequirement) bool {
		return r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 &&
			slices.Contains([]string{corev1.LabelHostname, api.TopologyKey, "metadata.name"}, r.Key)
	}
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 ||
		!slices.ContainsFunc(
			slices.Concat(
				affinity.Required.NodeSelectorTerms[0].MatchExpressions,
				affinity.Required.NodeSelectorTerms[0].MatchFields,
			),
			names,
		) {
		return "", errors.New("its node affinity does not name exactly one node")
	}
	nodes := slices.DeleteFunc(c.nodes.All(), func(node *corev1.Node) bool { return !api.Allows(affinity, node) })
	if len(nodes) != 1 {
		return "", fmt.Errorf("its node affinity matches %d nodes, not one", len(nodes))
	}
	return nodes[0].Name, nil
}

// nodeFor returns a node that can work on a PV's volume.
func (c *controller) nodeFor(pv *corev1.PersistentVolume, v *berthv1.Volume) (string, error) {
	if node := pv.Annotations[objects.NodeKey]; node != "" {
		return node, c.checkAnnotatedNode(pv)
	}
	node, err := c.choose(volume.Spec{Driver: v.Driver, Options: v.Options}, pv.Spec.NodeAffinity)
	if driver, _ := c.inventory(node).Driver(v.Driver); driver.Pooled { // a hand-written PV
		v.Shared = false
		return c.onlyNode(pv)
	} else if err != nil {
		c.volumeQueue.AddAfter(pv.Name, patience)
	}
	return node, err
}
