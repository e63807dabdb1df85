package placement_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/volume"
)

func inPool(pool string, gib int64) volume.Spec {
	return volume.Spec{Driver: volume.Bounded, Size: gib * volume.GiB, Options: map[string]string{"pool": pool}}
}

// newNode returns a node whose pools a and b share a filesystem, and whose pool c has one of its own.
func newNode(name string, gib int64) placement.Node {
	node := &corev1.Node{}
	node.Name, node.Labels = name, map[string]string{api.TopologyKey: name}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	inventory := &berthv1.Inventory{Drivers: []berthv1.Driver{{Name: volume.Bounded, Pooled: true}}}
	for pool, filesystem := range map[string]string{"a": "1", "b": "1", "c": "2"} {
		inventory.Pools = append(
			inventory.Pools,
			berthv1.Pool{Name: pool, Free: gib * volume.GiB, Filesystem: filesystem},
		)
	}
	return placement.Node{Object: node, Storage: placement.Storage{Node: name, Inventory: inventory}}
}

func TestWhatFitsTogether(t *testing.T) {
	thin := inPool("a", 99)
	thin.Options["thin"] = "true"
	for name, c := range map[string]struct {
		volumes, promised []volume.Spec
		refusal           string
	}{
		"two small ones":          {volumes: []volume.Spec{inPool("a", 4), inPool("a", 4)}},
		"each alone, not both":    {[]volume.Spec{inPool("a", 6), inPool("a", 6)}, nil, "has 10Gi free, and would need 12"},
		"filesystems need space":  {[]volume.Spec{inPool("a", 5), inPool("a", 5)}, nil, "would need 10."},
		"pools on one filesystem": {[]volume.Spec{inPool("a", 6), inPool("b", 6)}, nil, "would need 12"},
		"pools on two":            {volumes: []volume.Spec{inPool("a", 6), inPool("c", 6)}},
		"a promise":               {[]volume.Spec{inPool("a", 6)}, []volume.Spec{inPool("b", 6)}, "promised to other"},
		"a hopeless promise":      {volumes: []volume.Spec{inPool("a", 6)}, promised: []volume.Spec{inPool("a", 99)}},
		"a promise elsewhere":     {volumes: []volume.Spec{inPool("a", 6)}, promised: []volume.Spec{inPool("c", 6)}},
		"thin takes nothing":      {volumes: []volume.Spec{inPool("a", 6), thin}, promised: []volume.Spec{thin}},
		"a missing pool":          {[]volume.Spec{inPool("a", 1), inPool("fast", 1)}, nil, "has no pool fast"},
	} {
		storage := newNode("node1", 10).Storage
		storage.Promised = c.promised
		err := storage.CheckFit(c.volumes)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}

// If the two disagreed, the scheduler would choose a node, and the controller would hand the claim back, for ever.
func TestWhatIsOfferedFits(t *testing.T) {
	for gib := int64(2); gib < 5000; gib = gib*3/2 + 1 {
		storage := newNode("node1", gib).Storage
		storage.Promised = []volume.Spec{inPool("b", 1)}
		spec := inPool("a", 0)
		spec.Size, _ = storage.Room(spec)
		if err := storage.CheckFit([]volume.Spec{spec}); err != nil || spec.Size == 0 {
			t.Errorf("with %d GiB, %d bytes are offered: %v", gib, spec.Size, err)
		}
	}
}

func TestWhereAPodMayRun(t *testing.T) {
	taint := func(effect corev1.TaintEffect) func(*placement.Request, *corev1.Node) {
		return func(_ *placement.Request, n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "db", Effect: effect}}
		}
	}
	for name, c := range map[string]struct {
		change func(*placement.Request, *corev1.Node)
		want   string
	}{
		"most room first": {func(*placement.Request, *corev1.Node) {}, "large small"},
		"cordoned":        {func(_ *placement.Request, n *corev1.Node) { n.Spec.Unschedulable = true }, "small"},
		"not Ready":       {func(_ *placement.Request, n *corev1.Node) { n.Status.Conditions = nil }, "small"},
		"tainted":         {taint(corev1.TaintEffectNoExecute), "small"},
		"merely disliked": {taint(corev1.TaintEffectPreferNoSchedule), "large small"},
		"tolerated": {func(r *placement.Request, n *corev1.Node) {
			taint(corev1.TaintEffectNoSchedule)(r, n)
			n.Spec.Unschedulable, r.Pod.Spec.Tolerations = true, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, "large small"},
		"selected": {func(r *placement.Request, _ *corev1.Node) {
			r.Pod.Spec.NodeSelector = map[string]string{api.TopologyKey: "small"}
		}, "small"},
		"tied": {func(r *placement.Request, _ *corev1.Node) {
			r.Ties = []placement.Tie{{Affinity: api.OnlyOn("small")}}
		}, "small"},
	} {
		nodes := []placement.Node{newNode("full", 1), newNode("small", 5), newNode("large", 9)}
		request := placement.Request{Pod: &corev1.Pod{}, Volumes: []volume.Spec{inPool("a", 2), inPool("a", 2)}}
		c.change(&request, nodes[2].Object)
		if got, err := request.Candidates(nodes); strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, %v; want %s", name, got, err, c.want)
		}
	}
}
