// Package inspect answers the questions of `kubectl berth`. It reads only from the API server, and changes nothing.
package inspect

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// A Node is what one node's agent has reported.
type Node struct {
	Name string
	// NotReady is set if the node is known not to be Ready, so that its report may be old.
	NotReady bool
	berthv1.Inventory
}

// Nodes lists the nodes that have an agent.
func Nodes(ctx context.Context, client *api.Client) (nodes []Node, err error) {
	onlyReports := metav1.ListOptions{FieldSelector: "spec.task=" + string(berthv1.Report)}
	reports, err := client.Assignments.List(ctx, onlyReports)
	if err != nil {
		return nil, err
	}
	objects, err := client.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	notReady := map[string]bool{}
	for _, node := range objects.Items {
		notReady[node.Name] = !api.Ready(&node)
	}
	for _, report := range reports.Items {
		if report.Status.Inventory != nil {
			nodes = append(nodes, Node{report.Spec.Node, notReady[report.Spec.Node], *report.Status.Inventory})
		}
	}
	return nodes, nil
}
