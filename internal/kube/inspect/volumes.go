package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// A Volume is one of Berth's volumes in a cluster.
type Volume struct {
	Name      string `json:"name"`
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	// Claim is the "namespace/name" of the claim that a persistent volume has, or was made for.
	Claim string `json:"claim,omitempty"`
	// Pod is the "namespace/name" of the pod that an inline volume was made for.
	Pod    string `json:"pod,omitempty"`
	Driver string `json:"driver"`
	// Nodes store the volume, have it attached, or work on it.
	Nodes    []string `json:"nodes"`
	Pool     string   `json:"pool,omitempty"`
	Capacity int64    `json:"capacity"`
	State    State    `json:"state"`
	// Orphan is set if the volume has neither a PV nor a pod.
	Orphan  bool      `json:"orphan"`
	Expires time.Time `json:"expires,omitzero"`
	Waiting string    `json:"waiting,omitempty"`

	// Stored is the volume as its node lists it. It is nil for one that has a PV, or is being made or deleted.
	Stored *berthv1.StoredVolume `json:"-"`
}

// A Kind says what a volume belongs to.
type Kind string

// A persistent volume is made for a claim, and an inline one for a pod.
const (
	Persistent Kind = "persistent"
	Inline     Kind = "inline"
)

// A State is the phase of a volume's PV, or one of the following.
type State string

// These are the states of a volume that has no PV.
const (
	// Pending is a volume that is being made or deleted.
	Pending State = "Pending"
	// InUse is a volume that is mounted for a pod.
	InUse State = "InUse"
	// Lingering is an inline volume that outlives its pod by its cleanupDelay.
	Lingering State = "Lingering"
	// Orphaned is a volume that stays until somebody deletes or adopts it.
	Orphaned State = "Orphaned"
	// Misplaced is a volume whose PV names another node, which is not known to have it. It may be that PV's only data.
	Misplaced State = "Misplaced"
)

// A Listing has a cluster's volumes, sorted by name.
type Listing struct {
	Volumes []*Volume
	// Gaps has a sentence for each node whose volumes may be missing from the list, or be out of date.
	Gaps []string
}

// Volumes lists Berth's volumes.
func Volumes(ctx context.Context, client *api.Client) (Listing, error) {
	// A new volume has an assignment until it has a PV. In this order it cannot be seen with neither.
	assignments, err := client.Assignments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return Listing{}, err
	}
	pvs, err := client.Core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Listing{}, err
	}
	nodes, err := client.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Listing{}, err
	}
	c := newCluster(pvs.Items, nodes.Items)
	withPVs := c.volumes(assignments.Items)
	volumes := slices.Concat(slices.Collect(maps.Values(withPVs)), c.withoutPVs(assignments.Items, withPVs))
	slices.SortFunc(volumes, func(a, b *Volume) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Compare(a.Nodes, b.Nodes))
	})
	return Listing{volumes, c.gaps(assignments.Items)}, nil
}

// A cluster has the nodes, and those PVs that Berth mounts or has discovered.
type cluster struct {
	pvs      []*corev1.PersistentVolume
	byHandle map[string][]*corev1.PersistentVolume
	// byID has the PVs of every kind that can stand for a volume in a pool, such as those for the Flex shims.
	byID   map[volume.ID][]*corev1.PersistentVolume
	nodes  []*corev1.Node
	byName map[string]*corev1.Node
}

func newCluster(pvs []corev1.PersistentVolume, nodes []corev1.Node) cluster {
	c := cluster{byHandle: map[string][]*corev1.PersistentVolume{}, byName: map[string]*corev1.Node{}}
	c.byID = map[volume.ID][]*corev1.PersistentVolume{}
	for _, node := range nodes {
		c.nodes, c.byName[node.Name] = append(c.nodes, &node), &node
	}
	for _, pv := range pvs {
		if source, err := objects.FromPV(&pv); err == nil {
			c.byID[source.ID] = append(c.byID[source.ID], &pv)
		}
		if objects.IsBerthCSI(&pv) {
			c.byHandle[pv.Spec.CSI.VolumeHandle] = append(c.byHandle[pv.Spec.CSI.VolumeHandle], &pv)
		}
		if objects.IsBerthCSI(&pv) || pv.Annotations[objects.DiscoveredInKey] != "" {
			c.pvs = append(c.pvs, &pv)
		}
	}
	return c
}

// volumes returns, by the names of their PVs, the volumes that have one and those that are being made or deleted.
func (c cluster) volumes(assignments []berthv1.Assignment) map[string]*Volume {
	volumes := map[string]*Volume{}
	for _, pv := range c.pvs {
		volumes[pv.Name] = volumeOfPV(pv)
	}
	for _, a := range assignments {
		if t := a.Spec.Transfer; t != nil && a.Spec.Task == berthv1.Receive && t.Step != berthv1.StepUndo {
			noteMove(volumes, t)
		}
		of := a.Spec.Volume
		if of == nil || of.PV == "" || a.Spec.Task == berthv1.Fence {
			continue
		}
		v := volumes[of.PV]
		if detached := a.Spec.Task.IsAttachment() && !a.HoldsVolume(); detached && v != nil {
			continue
		}
		if v == nil {
			v = volumeOfSpec(of.PV, of.VolumeSpec)
			volumes[of.PV] = v
		}
		v.Waiting = cmp.Or(c.describe(&a), v.Waiting)
		if !slices.Contains(v.Nodes, a.Spec.Node) {
			v.Nodes = append(v.Nodes, a.Spec.Node)
		}
	}
	for _, pv := range c.pvs {
		v := volumes[pv.Name]
		evidence := policy.PVEvidence{Work: v.Waiting, Misplaced: c.doubtAbout(pv)}
		if node := pv.Annotations[objects.NodeKey]; node != "" && c.byName[node] == nil {
			evidence.MissingNode = node
		}
		v.Waiting = policy.Cluster.WhyPV(pv, evidence)
	}
	return volumes
}

// noteMove says of a transfer's volumes that they are being moved. It adds those whose PVs are just being replaced.
func noteMove(volumes map[string]*Volume, t *berthv1.Transfer) {
	const format = "it is being moved from node %s to node %s; see `kubectl -n %s get volumemove %s`"
	for _, v := range t.Volumes {
		volumes[v.PV] = cmp.Or(volumes[v.PV], volumeOfSpec(v.PV, v.VolumeSpec))
		volumes[v.PV].Waiting = fmt.Sprintf(format, t.Source, t.Target, t.For.Namespace, t.For.Name)
	}
}

func volumeOfSpec(name string, spec berthv1.VolumeSpec) *Volume {
	v := &Volume{Name: name, Kind: Persistent, Claim: spec.Claim, Driver: spec.Driver, Capacity: spec.Size}
	v.State = Pending
	v.Namespace, _, _ = strings.Cut(spec.Claim, "/")
	if pod := spec.Pod; pod != nil {
		v.Kind, v.Namespace, v.Pod = Inline, pod.Namespace, pod.Namespace+"/"+pod.Name
	}
	return v
}

func volumeOfPV(pv *corev1.PersistentVolume) *Volume {
	source, _ := objects.FromPV(pv) // A PV that cannot be translated is listed without a driver.
	v := &Volume{Name: pv.Name, Kind: Persistent, Driver: source.Driver, Capacity: source.Size, Nodes: []string{}}
	v.State = State(pv.Status.Phase)
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Namespace, v.Claim = ref.Namespace, ref.Namespace+"/"+ref.Name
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
