package manifest

import (
	"strings"
	"testing"
)

func mounted(source string) string {
	return podWith("containers: [{name: c, resources: {limits: {memory: lots}}, " +
		"volumeMounts: [{name: v, mountPath: /v}]}], volumes: [{name: v, " + source + "}]")
}

func TestMistakesInAProjectionCountOnlyIfItIsMounted(t *testing.T) {
	item := func(fields string) string { return "configMap: {name: c, items: [{key: k, " + fields + "}]}" }
	field := func(fields string) string { return "downwardAPI: {items: [{path: f, " + fields + "}]}" }
	resource := func(fields string) string { return field("resourceFieldRef: {containerName: " + fields + "}") }
	for source, want := range map[string]string{
		"configMap: {}":                                   "configMap.name: is missing",
		"configmap: {name: c}":                            `did you mean "configMap"?`,
		"secret: {name: s}":                               `did you mean "secretName"?`,
		"secret: {secretName: s, defaultmode: 0}":         `did you mean "defaultMode"?`,
		"secret: {secretName: s}, defaultMode: 0":         "check its indentation",
		"configMap: {name: c, defaultMode: 644}":          "an octal number starts with 0",
		item("path: /etc/passwd"):                         "items[0].path: \"/etc/passwd\" would leave the volume",
		item("path: a/../../b"):                           "would leave the volume",
		item("path: ./..data/a"):                          "kept for the volume's own directories",
		item("path: ."):                                   "is not the name of a file",
		item("path: " + strings.Repeat("a", 256)):         "too long",
		item("path: a, mode: 04755"):                      "is not a mode",
		field("mode: 0"):                                  "needs either fieldRef or resourceFieldRef",
		field("fieldRef: {fieldPath: status.ip}"):         "cannot be shown in a volume",
		resource("d, resource: limits.cpu"):               `the pod has no container "d"`,
		resource("c, resource: limit.cpu"):                `did you mean "limits.cpu"?`,
		resource("c, resource: limits.memory"):            "resources.limits.memory: is not a quantity",
		resource("c, resource: limits.cpu, divisor: one"): "divisor: is not a quantity",

		"projected: {sources: [{secret: {name: s}, configMap: {name: c}}]}": "more than one type",
	} {
		if _, err := read(mounted(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s:\ngot  %v\nwant %s", source, err, want)
		}
		if _, err := read(volumeWith(source)); err != nil {
			t.Errorf("%s is refused although nothing mounts it: %v", source, err)
		}
	}
}

func TestAnInvalidConfigMapIsSkipped(t *testing.T) {
	for fields, want := range map[string]string{
		"data: {../a: b}":                     `the key "../a" must be`,
		"data: {a: [b]}":                      "data.a: must be a single value",
		"binaryData: {a: b!}":                 "plain text goes under data",
		"data: {a: b}, binaryData: {a: Yg==}": "under data too",
	} {
		set, err := read("{kind: ConfigMap, " + fields + ", metadata: {name: c, namespace: n}}")
		if err != nil {
			t.Fatal(err)
		}
		if len(set.ConfigMaps) > 0 || len(set.Invalid) != 1 || !strings.Contains(set.Notes[0], want) {
			t.Errorf("%s: got %v and the notes %q", fields, set.ConfigMaps, set.Notes)
		}
		for ref := range set.Invalid {
			if ref.Namespace != "n" || ref.Name != "c" {
				t.Errorf("%s: got %v", fields, ref)
			}
		}
	}
}

func TestAModeWithoutItsLeadingZeroIsNoted(t *testing.T) {
	expectNote(t, "{kind: Pod, metadata: {name: p}, spec: {volumes: [{name: v, secret: {secretName: s, "+
		"defaultMode: 400}}], containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]}}",
		"gives the mode 0620; did you mean 0400?")
}
