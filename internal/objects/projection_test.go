package objects

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/volume"
)

// project returns the content of a volume v of a running command. The only object is called app, and has keys a and b.
func project(t *testing.T, source, mounts string) (*volume.Projection, error) {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {name: p, annotations: {%s: run, note: "two\nlines"}, labels: {b: "2", a: "1"}}
spec:
  volumes: [{name: v, %s}, {name: host, hostPath: {path: /a}}]
  containers:
  - name: c
    resources: {limits: {cpu: 250m, hugepages-2Mi: 4Mi}, requests: {memory: 65Mi}}
    volumeMounts: [%s]`, OwnerKey, source, mounts), &pod); err != nil {
		t.Fatal(err)
	}
	return Projector{
		Read: func(ref DataRef) (map[string][]byte, error) {
			switch ref.Name {
			case "app":
				return map[string][]byte{"a": []byte(ref.Kind), "b": []byte("B")}, nil
			case "unreadable":
				return nil, errors.New("the database is damaged")
			}
			return nil, volume.Errorf(volume.ErrNotFound, "%s does not exist", ref.Name)
		},
		Capacity: func(corev1.ResourceName) (int64, error) { return 8 << 30, nil },
	}.Project(&pod, &pod.Spec.Volumes[0])
}

func summary(p *volume.Projection, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, name := range p.Paths() {
		parts = append(parts, fmt.Sprintf("%s=%s,%o", name, p.Files[name].Data, p.Files[name].Mode))
	}
	return strings.Join(parts, " ")
}

func TestFilesOfAVolume(t *testing.T) {
	for _, c := range [][2]string{
		{"configMap: {name: app}", "a=ConfigMap,644 b=B,644"},
		{"secret: {secretName: app, defaultMode: 0}", "a=Secret,0 b=B,0"},
		{"secret: {secretName: app, defaultMode: 0400, items: [{key: b, path: ./x//y, mode: 0500}]}", "x/y=B,500"},
		{"configMap: {name: gone}", "gone does not exist"},
		{"configMap: {name: gone, optional: true}", ""},
		{"configMap: {name: unreadable, optional: true}", "the database is damaged"},
		{"configMap: {name: app, items: [{key: z, path: z}]}", `configmap/app has no key "z"; the choices are a, b`},
		{"configMap: {name: app, optional: true, items: [{key: z, path: z}, {key: b, path: b}]}", "b=B,644"},
		{"projected: {sources: [{configMap: {name: app}}, {secret: {name: app}}]}", "a=Secret,644 b=B,644"},
		{"projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: kube-root-ca.crt}}]}", ""},
		{
			"projected: {sources: [{configMap: {name: app}}, {secret: {name: app, items: [{key: a, path: b/c}]}}]}",
			`"b" cannot be both a file and the directory of "b/c"; give one of them another path`,
		},
		{
			"configMap: {name: app, items: [{key: a, path: x/../../y}]}",
			`"x/../../y" would leave the volume; it must be relative, and have no ".."`,
		},
	} {
		if got := summary(project(t, c[0], "")); got != c[1] {
			t.Errorf("%s:\ngot  %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestDownwardAPI(t *testing.T) {
	const resource = "resourceFieldRef: {containerName: c, resource: "
	for item, want := range map[string]string{
		"fieldRef: {fieldPath: metadata.labels}":                "a=\"1\"\nb=\"2\"",
		"fieldRef: {fieldPath: metadata.annotations}":           `note="two\nlines"`,
		`fieldRef: {fieldPath: "metadata.annotations['note']"}`: "two\nlines",
		`fieldRef: {fieldPath: "metadata.labels['absent']"}`:    "",

		resource + "limits.cpu}":                    "1",
		resource + "requests.cpu, divisor: 1m}":     "250",
		resource + "requests.memory, divisor: 2Mi}": "33",
		resource + "limits.memory, divisor: 1Gi}":   "8",
		resource + "requests.ephemeral-storage}":    "0",
		resource + "limits.hugepages-2Mi}":          "4194304",
		resource + "limits.hugepages-1Gi}":          "0",
	} {
		if got := summary(project(t, "downwardAPI: {items: [{path: f, "+item+"}]}", "")); got != "f="+want+",644" {
			t.Errorf("%s: got %q, want %q", item, got, want)
		}
	}
}

func TestAProjectionProvidesForItsMounts(t *testing.T) {
	const whole, nested = "{name: v, mountPath: /v}, ", "items: [{key: a, path: d/a}]"
	for _, c := range []struct{ options, mounts, want string }{
		{"", "{name: v, mountPath: /a, subPath: a}", "[] false"},
		{nested, "{name: v, mountPath: /d, subPath: d}", "[] true"},
		{"optional: true", "{name: v, mountPath: /z, subPath: z}", "[z] false"},
		{"", whole + "{name: other, mountPath: /v/x/y}, {name: other, mountPath: /vv}", "[x/y] false"},
		{"", whole + "{name: host, mountPath: /v/x}", "[] true"},
		{nested, whole + "{name: other, mountPath: /v/d/x}", "[] true"},
	} {
		p, err := project(t, "configMap: {name: app, "+c.options+"}", c.mounts)
		if err != nil {
			t.Errorf("%s: %v", c.mounts, err)
		} else if got := fmt.Sprint(p.Dirs, p.Pinned); got != c.want {
			t.Errorf("%s: got %s, want %s", c.mounts, got, c.want)
		}
	}
}

func TestPrintingAProjectionShowsNoData(t *testing.T) {
	p, err := project(t, "secret: {secretName: app}", "")
	if text := fmt.Sprintf("%s %#v", p.Files, *p); err != nil || strings.Contains(text, "Secret") ||
		strings.Contains(text, "0x53") {
		t.Errorf("got %s, %v", text, err)
	}
}
