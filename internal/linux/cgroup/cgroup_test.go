package cgroup

import (
	"errors"
	"os"
	"strings"
	"testing"
)

// These tests read plain directories. Those in test/guest have real cgroups.

func TestAPodsGroupIsFoundInEveryLayout(t *testing.T) {
	for _, want := range []Group{
		"/kubepods/pod12-ab",
		"/kubepods/burstable/pod12-ab",
		"/kubepods/besteffort/pod12-ab",
		"/custom-root/kubepods/burstable/pod12-ab",
		"/kubepods.slice/kubepods-pod12_ab.slice",
		"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice",
		"/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12_ab.slice",
		"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod12_ab.slice",
	} {
		tree := Tree(t.TempDir())
		// A container may make cgroups below its own, and so must not be able to pose as another pod.
		for _, g := range []Group{want, "/kubepods/pod00/pod12-ab", "/kubepods/pod00/pod34", "/kubepods/pod12-abc"} {
			if err := os.MkdirAll(tree.file(g, ""), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := tree.OfPod("12-ab"); got != want {
			t.Errorf("got %q (%v), want %s", got, err, want)
		}
		if got, err := tree.OfPod("34"); !errors.Is(err, ErrNoPodGroup) {
			t.Errorf("a pod without a cgroup has %q (%v)", got, err)
		}
	}
}

func TestATreeThatCannotLimitSaysWhy(t *testing.T) {
	for controllers, want := range map[string]string{
		"": "cgroup v1", "cpu memory": "controller io", "cpu io": "controller memory", "io memory": "writable",
	} {
		tree := Tree(t.TempDir())
		if controllers != "" {
			if err := os.WriteFile(tree.file("/", "cgroup.controllers"), []byte(controllers), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if err := tree.CanLimit(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q: got %v, want %q", controllers, err, want)
		}
	}
}
