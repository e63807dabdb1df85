package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const clean = `apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: main
    volumeMounts:
    - name: logs
      mountPath: /logs
      readOnly: true
  volumes:
  - name: logs
    flexVolume:
      driver: a/b
      options:
        size: "4096"
  - name: tmp
    emptyDir:
      sizeLimit: 4Gi
`

func read(text string) (*Set, error) { return Read([]string{"-"}, strings.NewReader(text)) }

func with(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }

func utf16(order unicode.Endianness, bom unicode.BOMPolicy) string {
	text, _ := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	return text
}

func TestOrdinaryFilesGiveTheCleanResult(t *testing.T) {
	want, err := read(clean)
	if err != nil {
		t.Fatal(err)
	}
	const asJSON = `{"kind":"Pod",	"metadata":{"name":"web"},"spec":{` +
		`"containers":[{"name":"main","volumeMounts":[{"name":"logs","mountPath":"\/logs","readOnly":true}]}],
		"volumes":[{"name":"logs","flexVolume":{"driver":"a/b","options":{"size":4096},"secretRef":null}},` +
		`{"name":"tmp","emptyDir":{"sizeLimit":"4Gi"}}]}}`
	for name, text := range map[string]string{
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":   "\ufeff" + clean,
		"joined marks":      "\ufeff---\n\ufeff" + clean,
		"UTF-16":            utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 big-endian": utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16, no mark":   utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"empty documents":   "# title\n---\n---\n" + clean + "---\n# end\n",
		"unquoted number":   with(`"4096"`, "4096"),
		"True":              with("true", "True"),
		"quoted boolean":    with("true", `"true"`),
		"4 Gi":              with("4Gi", "4 Gi"),
		"4gi":               with("4Gi", "4gi"),
		"4GiB":              with("4Gi", "4GiB"),
		"anchors":           "x-driver: &d {driver: a/b}\n" + with("driver: a/b", "<<: *d"),
		"newer fields":      with("spec:", "spec:\n  quantumPolicy: {a: 1}"),
		"kubectl get output": with("  name: web", "  name: web\n  uid: x\n  resourceVersion: '5'\n"+
			"  creationTimestamp: 2024-01-01T00:00:00Z\n  managedFields: [{manager: a}]") +
			"status: {phase: Running}\n",
		"JSON":        asJSON,
		"List":        `{"kind":"List","items":[` + asJSON + `]}`,
		"other kinds": clean + "---\n{kind: Service, metadata: {name: s}, spec: {ports: 1}}",
	} {
		if got, err := read(text); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want.Pods, got.Pods); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestUnknownFieldOfAClassIsNoted(t *testing.T) {
	set, err := read("kind: StorageClass\nmetadata: {name: c}\nprovisioner: p\nretainPolicy: Retain")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`stdin:4: StorageClass "c": retainPolicy: skipped: Berth does not know this field`}
	if diff := cmp.Diff(want, set.Notes); diff != "" {
		t.Error(diff)
	}
}

// Fields that Kubernetes has added show what its next ones will look like.
func TestRealFieldsAreNoAbbreviations(t *testing.T) {
	for _, of := range []reflect.Type{
		reflect.TypeFor[corev1.PodSpec](), reflect.TypeFor[corev1.Container](),
		reflect.TypeFor[corev1.VolumeMount](), reflect.TypeFor[corev1.PodSecurityContext](),
		reflect.TypeFor[corev1.Volume](), reflect.TypeFor[corev1.PersistentVolumeClaimSpec](),
		reflect.TypeFor[corev1.PersistentVolumeSpec](),
	} {
		for key := range fieldsOf(of) {
			for name := range fieldsOf(of) {
				if !slices.Contains(storageFields, key) && slices.Contains(storageFields, name) &&
					abbreviates(key, name) {
					t.Errorf("%s.%s would have been taken for %s", of.Name(), key, name)
				}
			}
		}
	}
}

func TestMigrateSaysWhatItLeaves(t *testing.T) {
	_, warnings, err := Migrate("f",
		[]byte("extraVolumes:\n- {name: v, flexVolume: {driver: a/b}}\ntext: |\n  flexVolume: {}\n"))
	all := strings.Join(warnings, "\n")
	if err != nil || !strings.Contains(all, "f:2: a flexVolume here") ||
		!strings.Contains(all, "f:3: a flexVolume here") {
		t.Errorf("got %q, %v", warnings, err)
	}
	_, _, err = Migrate("f", []byte(with("options", "option")))
	if err == nil ||
		!strings.Contains(err.Error(), `f:16: flexVolume.option: unknown field; did you mean "options"?`) {
		t.Errorf("got %v", err)
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for _, c := range [][2]string{
		{with("4Gi", "500m"), `stdin:20: Pod "web": spec.volumes[1].emptyDir.sizeLimit: "500m" means thousandths`},
		{
			with("sizeLimit", "sizelimit"),
			`stdin:20: Pod "web": spec.volumes[1].emptyDir.sizelimit: unknown field; did you mean "sizeLimit"?`,
		},
		{
			with("flexVolume", "flexVolme"),
			`stdin:14: Pod "web": spec.volumes[0].flexVolme: unknown field; did you mean "flexVolume"?`,
		},
		{
			with("      sizeLimit", "    sizeLimit"),
			`stdin:20: Pod "web": spec.volumes[1].sizeLimit: this field does not belong`,
		},
		{
			with("        size", "      size"),
			`stdin:17: Pod "web": spec.volumes[0].flexVolume.size: this field does not belong`,
		},
		{with("  volumes:", "volumes:"), `stdin:12: Pod "web": volumes: this field does not belong`},
		{clean + clean, "stdin:21: document: apiVersion: duplicate key, first given on line 1"},
		{clean + "---\n" + clean, "given twice; the first is at stdin:1"},
		{with("  name: web", "\tname: web"), "stdin: line 4"},
		{with("  name: web", "\u00a0\u00a0name: web"), "stdin:4: the line is indented with no-break spaces"},
		{with("kind: Pod", "kind:\u00a0Pod"), "stdin:2: a no-break space follows the colon"},
		{"```yaml\n" + clean + "```\n", "stdin:1: this is a Markdown code fence"},
		{with("kind: Pod", "kind: pod"), `stdin:2: pod "web": kind: unknown kind; did you mean "Pod"?`},
		{with("name: web", "name: ../web"), `stdin:4: Pod "../web": metadata.name`},
		{
			with("readOnly: true", "subPath: a/../../b"),
			"stdin:11: Pod \"web\": spec.containers[0].volumeMounts[0].subPath",
		},
		{
			with("- name: logs", "- name: log"),
			`stdin:9: Pod "web": spec.containers[0].volumeMounts[0].name: ` +
				`the pod has no volume "log"; did you mean "logs"?`,
		},
		{
			with("flexVolume:\n      driver: a/b\n      options:\n        size: \"4096\"", "gitRepo: {repository: r}"),
			"does not provide gitRepo volumes",
		},
		{with("flexVolume", "futureDisk"), "Berth does not provide such volumes"},
		{
			"{kind: Secret, metadata: {name: s}, data: {key: hunter2!}}",
			"data.key: is not base64; plain text goes under stringData",
		},
		{
			"{kind: PersistentVolumeClaim, metadata: {name: c}, spec: {accessModes: [ReadWriteOnce]}}",
			"requests.storage: must be given",
		},
		{
			"{kind: StorageClass, metadata: {name: c}, provisioner: p, reclaim: Retain}",
			`reclaim: unknown field; did you mean "reclaimPolicy"?`,
		},
		{"{kind: StorageClass, metadata: {name: c}, provisioner: p, params: {}}", `did you mean "parameters"?`},
		{
			"{kind: PersistentVolumeClaim, metadata: {name: c}, spec: {storageClass: a}}",
			`did you mean "storageClassName"?`,
		},
		{
			"{kind: PersistentVolumeClaim, metadata: {name: c}, spec: {volume: a}}",
			`did you mean "volumeMode" or "volumeName"?`,
		},
		{"{{- if .Values.on }}\n" + clean, "stdin:1: this is a template"},
		{"# nothing\n", "stdin: there are no objects"},
	} {
		_, err := read(c[0])
		if err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v\nwant %s", err, c[1])
		}
	}
}

func TestLimits(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("x0: &a0 {k: v}\n")
	for i := range 40 {
		fmt.Fprintf(&bomb, "x%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for want, text := range map[string]string{
		"limit of 8 MiB":        strings.Repeat("#", MaxFileSize+1),
		"expands to more":       bomb.String() + "kind: Pod\nmetadata: {name: p, labels: *a40}\n",
		"nested more than":      "&a {kind: List, items: [*a]}",
		"at most 10000 objects": strings.Repeat("kind: Service\n---\n", MaxObjects+1),
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAlphaAffinityAsAMap(t *testing.T) {
	set, err := read(`kind: PersistentVolume
metadata:
  name: scratch
  annotations:
    volume.alpha.kubernetes.io/node-affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - {key: rack, operator: In, values: [7]}
spec: {capacity: {storage: 5GB}, accessModes: [ReadWriteOnce], local: {path: /srv/scratch}}`)
	if err != nil {
		t.Fatal(err)
	}
	pv := set.PVs[0]
	diff := cmp.Diff(objects.OnlyOn("rack", "7"), pv.Spec.NodeAffinity)
	if diff != "" || pv.Spec.Capacity.Storage().Value() != 5e9 {
		t.Errorf("capacity %s; %s", pv.Spec.Capacity.Storage(), diff)
	}
}

func TestDirectory(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": clean, "b.JSON": `{"kind":"Secret","metadata":{"name":"s"}}`, "notes.txt": "{", ".swap.yaml": "{",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if set, err := Read([]string{dir}, nil); err != nil || len(set.Pods) != 1 || len(set.Secrets) != 1 {
		t.Errorf("%+v, %v", set, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Add(`{"kind":"List","items":[{"kind":"PersistentVolume","metadata":{"name":"p"},` +
		`"spec":{"capacity":{"storage":"1Gi"},"local":{"path":"/a"}}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		set, err := read(text)
		if err != nil && !errors.Is(err, volume.ErrInvalid) && !strings.HasPrefix(err.Error(), "stdin") {
			t.Fatalf("the error names no file: %v", err)
		}
		for i := 0; err == nil && i < len(set.Pods); i++ {
			if pod := set.Pods[i]; !filepath.IsLocal(pod.Name) || strings.Contains(pod.Name+pod.Namespace, "/") {
				t.Fatalf("the name %q got through", pod.Name)
			}
		}
	})
}
