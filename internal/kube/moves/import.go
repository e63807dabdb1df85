package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// This file begins the import of another provisioner's claim. All that can be found wrong is found here, before
// anything has changed.

func (c *Controller) beginImport(ctx context.Context, m *berthv1.VolumeMove) error {
	claim, pv, err := c.boundPV(ctx, m.Namespace, m.Spec.Claim)
	if err != nil {
		return err
	}
	path, node, err := c.directoryOf(pv)
	if err != nil {
		return err
	}
	o, err := c.orderFor(m, claim)
	if err != nil {
		return err
	}
	if c.PVs.Get(o.Spec.Name) != nil { // The agent would take that volume for what an earlier try has left.
		return refuse("it has made PersistentVolume %s already", o.Spec.Name)
	}
	if object := c.Nodes.Get(node); !api.Allows(o.Class.Topology, object) {
		return refuse("class %s does not allow node %s, which has the data", o.Class.Name, node)
	}
	if err := c.checkMayReplace(ctx, claim, o.Claim); err != nil {
		return err
	}
	if err := c.checkStopped(ctx, claim); err != nil {
		return err
	}
	c.beginning.Lock()
	defer c.beginning.Unlock()
	for _, a := range c.transfers.Find(byNode(node)) {
		if t := a.Spec.Transfer; a.Spec.Task == berthv1.Import && t.Volumes[0].PVUID == pv.UID {
			return fmt.Errorf("it waits for the import %s, which is of the same claim", t.For.Name)
		}
	}
	if err := c.Storage(node, o.Spec).CheckFit([]volume.Spec{o.Spec}); err != nil {
		return err
	}
	v := berthv1.TransferVolume{
		VolumeSpec: api.SpecToV1(o.Spec),
		PV:         pv.Name,
		PVUID:      pv.UID,
		Path:       path,
		Wipe:       o.Class.Wipe,
	}
	t := &berthv1.Transfer{
		ID:      tryID(m),
		For:     requesterOf(m),
		Source:  node,
		Target:  node,
		Volumes: []berthv1.TransferVolume{v},
	}
	if err := c.create(ctx, berthv1.Import, t); err != nil {
		return err
	}
	c.Promise(node, o.Spec)
	c.awaitCache(ctx, assignmentName(berthv1.Import, t.ID))
	return nil
}

// directoryOf returns the path and the node of a PV that can be imported.
func (c *Controller) directoryOf(pv *corev1.PersistentVolume) (path, node string, err error) {
	switch {
	case objects.IsBerthCSI(pv):
		return "", "", refuse("its PersistentVolume %s is Berth's already", pv.Name)
	case objects.IsBlock(pv.Spec.VolumeMode):
		return "", "", refuse("its PersistentVolume %s is a raw device, and only directories are imported", pv.Name)
	case pv.Spec.Local != nil:
		path = pv.Spec.Local.Path
	case pv.Spec.HostPath != nil:
		path = pv.Spec.HostPath.Path
	default:
		return "", "", refuse(
			"its PersistentVolume %s is of the kind %s, and only hostPath and local ones are imported",
			pv.Name,
			objects.SourceNames(pv.Spec.PersistentVolumeSource)[0],
		)
	}
	if nodes := c.Nodes.Keys(); pv.Spec.NodeAffinity == nil && len(nodes) == 1 {
		return path, nodes[0], nil
	}
	if node, err = c.OnlyNode(pv); err != nil {
		advice := ""
		if pv.Spec.NodeAffinity == nil { // One that is set cannot be changed.
			advice = "; add a spec.nodeAffinity for that node with `kubectl edit pv " + pv.Name + "`"
		}
		return "", "", refuse("it is not known which node has the data of PersistentVolume %s, since %w%s",
			pv.Name, err, advice)
	}
	return path, node, nil
}

// successorOf returns a claim that takes the place of another, and is to be bound to a PV.
func successorOf(old *corev1.PersistentVolumeClaim, pv string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: keptMeta(old.ObjectMeta), Spec: *old.Spec.DeepCopy()}
	maps.DeleteFunc(claim.Annotations, func(key, _ string) bool { // These are about the old binding.
		domain, _, _ := strings.Cut(key, "/")
		return domain == "pv.kubernetes.io" ||
			strings.HasPrefix(domain, "volume.") && strings.HasSuffix(domain, "kubernetes.io")
	})
	claim.Spec.VolumeName, claim.Spec.DataSource, claim.Spec.DataSourceRef = pv, nil, nil
	return claim
}

// orderFor returns the order for an import's volume. Its claim is the one that is to take the old one's place.
func (c *Controller) orderFor(m *berthv1.VolumeMove, old *corev1.PersistentVolumeClaim) (*policy.Order, error) {
	class := c.Classes.Get(m.Spec.Class)
	switch {
	case class == nil:
		return nil, refuse("there is no class %s; %s", m.Spec.Class, volume.Suggest(m.Spec.Class, c.Classes.Keys()))
	case !class.IsBerths || class.Template.Driver != volume.Bounded:
		return nil, refuse("class %s is not one of Berth's bounded volumes", class.Name)
	case class.Template.Encrypted():
		return nil, refuse("class %s is encrypted, and only a pod brings its key; create a claim of that class, and "+
			"copy the files in a pod that has both claims", class.Name)
	}
	claim := successorOf(old, "")
	claim.Spec.StorageClassName, claim.Spec.Selector, claim.Spec.VolumeAttributesClassName = &class.Name, nil, nil
	claim.Spec.Resources = corev1.VolumeResourceRequirements{
		Requests: objects.Storage(cmp.Or(m.Spec.Size, objects.Request(old))),
	}
	if isForManyNodes(old.Spec.AccessModes) {
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	claim.UID = m.UID // The volume is named after that, since the claim has no UID yet.
	o, err := policy.Cluster.OrderForClaim(claim, class)
	if err == nil {
		_, err = policy.Cluster.CheckOrder(o, true)
	}
	if err != nil {
		return nil, refuse("%w", err)
	}
	claim.UID, claim.Spec.VolumeName = "", o.Spec.Name
	return o, nil
}

// isForManyNodes reports whether access modes promise more than a directory of one node can give. All pods of that
// node can share a claim that is ReadWriteOnce, so they lose nothing by it.
func isForManyNodes(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

// checkMayReplace asks the API server whether it would let one claim be deleted, and another be created.
func (c *Controller) checkMayReplace(ctx context.Context, old, successor *corev1.PersistentVolumeClaim) error {
	claims, dryRun := c.client.Core.PersistentVolumeClaims(old.Namespace), []string{metav1.DryRunAll}
	trial := successor.DeepCopy()
	trial.Name, trial.GenerateName = "", "import-"
	_, err := claims.Create(ctx, trial, metav1.CreateOptions{DryRun: dryRun})
	err = errors.Join(err, claims.Delete(ctx, old.Name, metav1.DeleteOptions{DryRun: dryRun}))
	if apierrors.IsForbidden(err) {
		refusal, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("the claim cannot be replaced; that needs the chart value moves.replaceClaims, and room for "+
			"one more claim in any ResourceQuota: %s", refusal)
	}
	return err
}

// checkStopped fails while any pod names a claim. Even one that has ended keeps the claim from being deleted.
func (c *Controller) checkStopped(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pods, err := c.client.Core.Pods(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		switch {
		case !objects.UsesClaim(&pod, claim.Name):
		case api.Ended(&pod):
			return fmt.Errorf("it waits for pod %s to be deleted; that pod has ended, but Kubernetes does not let a "+
				"claim be replaced while a pod names it", pod.Name)
		default:
			return fmt.Errorf("only a stopped claim is imported, and pod %s has this one; scale its workload down, or "+
				"delete the pod", pod.Name)
		}
	}
	return nil
}
