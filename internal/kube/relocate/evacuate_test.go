package relocate

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/testenv"
)

func TestSnapshotsOfOneVolumeOrOneGroupMoveTogether(t *testing.T) {
	inventory := &berthv1.Inventory{Snapshots: []berthv1.StoredSnapshot{
		{ID: "data1", Volume: "data"},
		{ID: "wal1", Volume: "wal"},
		{ID: "logs1", Volume: "logs"},
		{ID: "data2", Volume: "data", Group: "nightly"},
		{ID: "wal2", Volume: "wal", Group: "nightly"},
	}}
	var moves []string
	for _, item := range snapshotItems(inventory, "n", "berth-system") {
		moves = append(moves, strings.Join(item.move.Spec.Snapshots, " "))
	}
	kubetest.Equal(t, "the moves", moves, []string{"n/data1 n/data2 n/wal2 n/wal1", "n/logs1"})
}

func TestANodeIsNotEmptyWhileDataIsComingToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.New(t)
		c.AddNode("node2")
		const binding = `{"kind": "ClusterRoleBinding", "apiVersion": "rbac.authorization.k8s.io/v1",
			"metadata": {"name": "berth-controller"}, "subjects": [{"namespace": "berth-system"}]}`
		_, err := c.Assignments.GetClient().Post().AbsPath("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings").
			Body([]byte(binding)).DoRaw(t.Context())
		testenv.Must(t, err)
		holdings := func() (names []string) {
			items, err := Holdings(t.Context(), c.Client, kubetest.Get(c, c.Core.Nodes(), "node2"))
			testenv.Must(t, err)
			for _, item := range items {
				names = append(names, item.Name)
			}
			return names
		}
		kubetest.Equal(t, "what a node without an agent holds", holdings(), []string{"what has no PV"})

		report := &berthv1.Assignment{Spec: berthv1.Spec{Node: "node2", Task: berthv1.Report}}
		report.Name = api.ReportName("node2")
		kubetest.Create(c, c.Assignments, report)
		c.Answer(report.Name, berthv1.Status{ReportStatus: berthv1.ReportStatus{Features: berthv1.AllFeatures()}})
		kubetest.Equal(t, "what an empty node holds", holdings(), nil)

		receive := &berthv1.Assignment{Spec: berthv1.Spec{Node: "node2", Task: berthv1.Receive}}
		receive.Name, receive.Spec.Transfer = "receive", &berthv1.Transfer{Step: berthv1.StepCopy}
		receive.Spec.Transfer.For = berthv1.Requester{Namespace: "app", Name: "move"}
		kubetest.Create(c, c.Assignments, receive)
		kubetest.Equal(t, "what a target holds", holdings(), []string{"the copy for app/move"})
	})
}
