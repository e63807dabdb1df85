package placement_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/testenv"
)

func parse[T any](t *testing.T, text string) *T {
	object := new(T)
	testenv.Must(t, yaml.UnmarshalStrict([]byte(text), object))
	return object
}

func TestOtherPodsKeepAPodFromANode(t *testing.T) {
	rule := func(kind, key, more string) string {
		return "affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: " +
			"[{topologyKey: " + key + ", labelSelector: {matchLabels: {app: db}}, " + more + "}]}}"
	}
	const cpu = "containers: [{name: main, resources: {requests: {cpu: 1500m}}}]"
	const port = "containers: [{name: main, ports: [{hostPort: 80, containerPort: 80}]}]"
	// The pod is app/new, and is judged for node1. Node2 is in the same zone. Both pods have the label app=db.
	for name, c := range map[string]struct{ pod, otherNamespace, other, want string }{
		"too little is left":      {cpu, "app", "nodeName: node1, " + cpu, "has 500m of cpu left"},
		"that is on another node": {cpu, "app", "nodeName: node2, " + cpu, ""},
		"the port is taken":       {port, "app", "nodeName: node1, " + port, "has the port 80"},
		"it repels the other":     {rule("podAntiAffinity", "zone", ""), "app", "nodeName: node2", "anti-affinity"},
		"only within a node":      {rule("podAntiAffinity", "host", ""), "app", "nodeName: node2", ""},
		"only in its namespace":   {rule("podAntiAffinity", "zone", ""), "web", "nodeName: node2", ""},
		"in any namespace": {
			rule("podAntiAffinity", "zone", "namespaceSelector: {}"), "web", "nodeName: node2", "anti-affinity",
		},
		"the other repels it": {
			"", "app", "nodeName: node1, " + rule("podAntiAffinity", "host", ""), "anti-affinity",
		},
		"it wants the other":          {rule("podAffinity", "host", ""), "app", "nodeName: node2", "is not near a pod"},
		"the zone is near enough":     {rule("podAffinity", "zone", ""), "app", "nodeName: node2", ""},
		"it is the first of its kind": {rule("podAffinity", "host", ""), "web", "nodeName: node2", ""},
	} {
		node := func(name string) *corev1.Node {
			return parse[corev1.Node](
				t,
				"{metadata: {name: "+name+", labels: {zone: a, host: "+name+"}}, status: {allocatable: {cpu: 2}}}",
			)
		}
		pod := func(namespace, name, spec string) *corev1.Pod {
			return parse[corev1.Pod](
				t,
				"{metadata: {namespace: "+namespace+", name: "+name+", labels: {app: db}}, spec: {"+spec+"}}",
			)
		}
		all := placement.Neighbours{
			Node: node,
			Pods: []placement.Neighbour{placement.NeighbourOf(pod(c.otherNamespace, "old", c.other))},
		}
		err := all.CheckRoom([]*corev1.Pod{pod("app", "new", c.pod)}, node("node1"))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
