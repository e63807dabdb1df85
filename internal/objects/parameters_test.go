package objects

import (
	"strings"
	"testing"
)

func TestParameterWarnings(t *testing.T) {
	type parameters = map[string]string
	for _, c := range []struct {
		given        parameters
		fsType, want string
	}{
		{parameters{"driver": "nfs", "server": "s", "wipe": "zero", "option.driver": "x"}, "", ""},
		{parameters{csiPrefix + "fstype": "xfs", "fsType": "xfs", "fstype": ""}, "xfs", ""},
		{parameters{publishSecret + nameSuffix: "a", publishSecret + namespaceSuffix: "b"}, "", ""},
		{parameters{csiPrefix + "pod.name": "p", kubernetesPrefix + "csiProvisionerIdentity": "1"}, "", ""},
		{parameters{csiPrefix + "fsType": "xfs"}, "", `did you mean "csi.storage.k8s.io/fstype"?`},
		{parameters{csiPrefix + "fstype": "xfs", "fsType": "btrfs"}, "xfs", "parameter fsType has no effect"},
		{parameters{csiPrefix + "node-stage-secret-name": "a"}, "", "only when it mounts"},
		{parameters{publishSecret + namespaceSuffix: "b"}, "", "node-publish-secret-name is not set"},
		{parameters{"encrypted": "true", ParamKeySecret: "a", expandSecret + nameSuffix: "a"}, "", ""},
		{parameters{"encrypted": "false", ParamKeySecret: "a"}, "", "this one is not encrypted"},
		{parameters{"driver": "example/array", "encrypted": "true"}, "", "only passed to the driver"},
		{parameters{"driver": "example/array", "maxReadBps": "1Mi"}, "", "only passed to the driver"},
		{parameters{csiPrefix + "thin": "true"}, "", "not passed to the driver"},
		{parameters{"thin": "true", "option.thin": "false"}, "", "option.thin sets the same option"},
	} {
		got := ParameterWarnings(c.given)
		if c.want == "" && len(got) != 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0], c.want)) {
			t.Errorf("%v: got the warnings %q, want %q", c.given, got, c.want)
		}
		if spec := FromAttributes(c.given); spec.FSType != c.fsType {
			t.Errorf("%v: got the filesystem %q, want %q", c.given, spec.FSType, c.fsType)
		}
	}
}

func TestPrefixedOptionTakesPrecedence(t *testing.T) {
	for range 20 { // the order of a map varies
		spec := FromAttributes(map[string]string{"thin": "true", "option.thin": "false"})
		if got := spec.Options["thin"]; got != "false" {
			t.Fatalf("got thin=%s, want false", got)
		}
	}
}
