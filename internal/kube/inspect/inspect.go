// Package inspect answers kubectl berth, from the API server alone.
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
)

// A Volume is one of Berth's persistent volumes, or one that is being made or deleted.
type Volume struct {
	Name, Claim, Driver string
	Nodes               []string // where it is stored or attached
	Capacity            int64
	State, Waiting      string
}

// Volumes lists them.
func Volumes(ctx context.Context, client *api.Client) ([]*Volume, error) {
	pvs, errPVs := client.Core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	jobs, errJobs := client.Assignments.List(ctx, metav1.ListOptions{})
	nodes, errNodes := client.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err := cmp.Or(errPVs, errJobs, errNodes); err != nil {
		return nil, err
	}
	volumes := map[string]*Volume{}
	doubts := doubtsAbout(pvs.Items, nodes.Items)
	for _, pv := range pvs.Items {
		if !objects.IsBerthCSI(&pv) && pv.Annotations[objects.DiscoveredInKey] == "" {
			continue
		}
		source, _ := objects.FromPV(&pv)
		v := &Volume{
			Name:     pv.Name,
			Driver:   source.Driver,
			Capacity: source.Size,
			State:    string(pv.Status.Phase),
			Waiting:  pv.Annotations[objects.UnhealthyKey],
		}
		if ref := pv.Spec.ClaimRef; ref != nil {
			v.Claim = ref.Namespace + "/" + ref.Name
		}
		if node := pv.Annotations[objects.NodeKey]; node != "" {
			v.Nodes = []string{node}
		}
		if since := pv.Annotations[objects.NodeGoneKey]; since != "" {
			v.Waiting = "its node has not existed since " + since
		}
		if doubt := doubts[pv.Name]; doubt != nil {
			v.Waiting = doubt.Error()
		}
		volumes[pv.Name] = v
	}
	for _, job := range jobs.Items {
		of := job.Spec.Volume
		if of == nil || of.PV == "" || job.Spec.Task == berthv1.Fence ||
			job.Spec.Task.IsAttachment() && !job.HoldsVolume() && volumes[of.PV] != nil {
			continue
		}
		if volumes[of.PV] == nil {
			volumes[of.PV] = &Volume{
				Name:     of.PV,
				Claim:    of.Claim,
				Driver:   of.Driver,
				Capacity: of.Size,
				State:    string(corev1.VolumePending),
			}
		}
		v := volumes[of.PV]
		v.Waiting = cmp.Or(job.Describe(), v.Waiting)
		if job.Outcome() != berthv1.Done &&
			!slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == job.Spec.Node }) {
			v.Waiting = fmt.Sprintf(
				"node %s, which no longer exists, to carry out assignment %s",
				job.Spec.Node,
				job.Name,
			)
		}
		if !slices.Contains(v.Nodes, job.Spec.Node) {
			v.Nodes = append(v.Nodes, job.Spec.Node)
		}
	}
	return slices.SortedFunc(maps.Values(volumes), func(a, b *Volume) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// doubtsAbout returns, by the PV's name, what keeps the controller from acting on its data.
func doubtsAbout(pvs []corev1.PersistentVolume, nodes []corev1.Node) map[string]error {
	var all []*corev1.Node
	byName, byHandle := map[string]*corev1.Node{}, map[string][]*corev1.PersistentVolume{}
	for _, node := range nodes {
		all, byName[node.Name] = append(all, &node), &node
	}
	for _, pv := range pvs {
		if objects.IsBerthCSI(&pv) {
			byHandle[pv.Spec.CSI.VolumeHandle] = append(byHandle[pv.Spec.CSI.VolumeHandle], &pv)
		}
	}
	doubts := map[string]error{}
	for _, pv := range pvs {
		err := api.CheckNode(&pv, byName[pv.Annotations[objects.NodeKey]], func() []*corev1.Node { return all })
		released := pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
		toDelete := released && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if err == nil && toDelete && objects.IsBerthCSI(&pv) {
			err = api.CheckHandle(&pv, byHandle[pv.Spec.CSI.VolumeHandle])
		}
		doubts[pv.Name] = err
	}
	return doubts
}

// A Node is what one node's agent has reported.
type Node struct {
	Name string
	berthv1.Inventory
}

// Nodes lists the nodes that have an agent.
func Nodes(ctx context.Context, client *api.Client) (nodes []Node, err error) {
	jobs, err := client.Assignments.List(ctx, metav1.ListOptions{FieldSelector: "spec.task=" + string(berthv1.Report)})
	if err != nil {
		return nil, err
	}
	for _, job := range jobs.Items {
		if job.Status.Inventory != nil {
			nodes = append(nodes, Node{job.Spec.Node, *job.Status.Inventory})
		}
	}
	return nodes, nil
}
