package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// A Volume is one of Berth's persistent volumes, or one that is being made or deleted.
type Volume struct {
	Name, Claim, Driver string
	Nodes               []string // These store the volume, have it attached, or work on it.
	Capacity            int64
	State, Waiting      string
}

// Volumes lists Berth's volumes, sorted by name.
func Volumes(ctx context.Context, client *api.Client) ([]*Volume, error) {
	pvs, err := client.Core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	assignments, err := client.Assignments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes, err := client.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return newCluster(pvs.Items, nodes.Items).volumes(assignments.Items), nil
}

// A cluster has the nodes, and those PVs that Berth mounts or has discovered.
type cluster struct {
	pvs      []*corev1.PersistentVolume
	byHandle map[string][]*corev1.PersistentVolume
	nodes    []*corev1.Node
	byName   map[string]*corev1.Node
}

func newCluster(pvs []corev1.PersistentVolume, nodes []corev1.Node) cluster {
	c := cluster{byHandle: map[string][]*corev1.PersistentVolume{}, byName: map[string]*corev1.Node{}}
	for _, node := range nodes {
		c.nodes, c.byName[node.Name] = append(c.nodes, &node), &node
	}
	for _, pv := range pvs {
		if objects.IsBerthCSI(&pv) {
			c.byHandle[pv.Spec.CSI.VolumeHandle] = append(c.byHandle[pv.Spec.CSI.VolumeHandle], &pv)
		}
		if objects.IsBerthCSI(&pv) || pv.Annotations[objects.DiscoveredInKey] != "" {
			c.pvs = append(c.pvs, &pv)
		}
	}
	return c
}

func (c cluster) volumes(assignments []berthv1.Assignment) []*Volume {
	volumes := map[string]*Volume{}
	for _, pv := range c.pvs {
		volumes[pv.Name] = volumeOfPV(pv)
	}
	for _, a := range assignments {
		of := a.Spec.Volume
		if of == nil || of.PV == "" || a.Spec.Task == berthv1.Fence {
			continue
		}
		v := volumes[of.PV]
		if detached := a.Spec.Task.IsAttachment() && !a.HoldsVolume(); detached && v != nil {
			continue
		}
		if v == nil {
			v = &Volume{Name: of.PV, Claim: of.Claim, Driver: of.Driver, Capacity: of.Size}
			v.State, volumes[of.PV] = string(corev1.VolumePending), v
		}
		v.Waiting = cmp.Or(c.describe(&a), v.Waiting)
		if !slices.Contains(v.Nodes, a.Spec.Node) {
			v.Nodes = append(v.Nodes, a.Spec.Node)
		}
	}
	for _, pv := range c.pvs {
		v := volumes[pv.Name]
		v.Waiting = policy.Cluster.WhyPV(pv, policy.PVEvidence{Work: v.Waiting, Misplaced: c.doubtAbout(pv)})
	}
	return slices.SortedFunc(maps.Values(volumes), func(a, b *Volume) int { return cmp.Compare(a.Name, b.Name) })
}

func volumeOfPV(pv *corev1.PersistentVolume) *Volume {
	source, _ := objects.FromPV(pv) // A PV that cannot be translated is listed without a driver.
	v := &Volume{Name: pv.Name, Driver: source.Driver, Capacity: source.Size, State: string(pv.Status.Phase)}
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Claim = ref.Namespace + "/" + ref.Name
	}
	if node := pv.Annotations[objects.NodeKey]; node != "" {
		v.Nodes = []string{node}
	}
	return v
}

// describe says what an assignment waits for, or returns "".
func (c cluster) describe(a *berthv1.Assignment) string {
	if a.Outcome() != berthv1.Done && c.byName[a.Spec.Node] == nil {
		return fmt.Sprintf("node %s, which no longer exists, to carry out assignment %s", a.Spec.Node, a.Name)
	}
	return a.Describe()
}

// doubtAbout returns what keeps the controller from acting on a PV's data, or nil.
func (c cluster) doubtAbout(pv *corev1.PersistentVolume) error {
	allNodes := func() []*corev1.Node { return c.nodes }
	if err := api.CheckNode(pv, c.byName[pv.Annotations[objects.NodeKey]], allNodes); err != nil {
		return err
	}
	if policy.Cluster.MustReclaim(pv) && objects.IsBerthCSI(pv) {
		return policy.CheckSoleOwner(pv, c.byHandle[pv.Spec.CSI.VolumeHandle])
	}
	return nil
}
