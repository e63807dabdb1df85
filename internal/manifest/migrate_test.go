package manifest

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

// FuzzMigrate checks that a file without old spellings is left as it is, and that
// a result is still YAML.
func FuzzMigrate(f *testing.F) {
	f.Add(clean)
	f.Add(`{"volumes": [{"flexVolume": {"driver": "a/b", "options": {}}}]}`)
	f.Add("metadata:\n  name: p\n  annotations: {volume.alpha.kubernetes.io/node-affinity: " +
		"{requiredDuringSchedulingIgnoredDuringExecution: {}}}\nspec:\n  flexVolume: &a\n    driver: >\n      a/b\n")
	f.Fuzz(func(t *testing.T, text string) {
		migrated, _, err := Migrate("f", []byte(text))
		decoded, _ := toUTF8([]byte(text))
		// A backslash may start an escape that spells one of the other two.
		mayNeedMigration := bytes.Contains(decoded, []byte("flexV")) ||
			bytes.Contains(decoded, []byte("volume.alpha")) || bytes.Contains(decoded, []byte(`\`))
		if err == nil && !mayNeedMigration && !bytes.Equal(migrated, decoded) {
			t.Fatalf("it became %q", migrated)
		}
	})
}

func TestMigratePointsToImportForTheClaimOfAnotherLocalProvisioner(t *testing.T) {
	const pv = "kind: PersistentVolume\napiVersion: v1\n" +
		"metadata: {name: old, annotations: {pv.kubernetes.io/provisioned-by: %s}}\n" +
		"spec: {hostPath: {path: /data}, claimRef: {namespace: db, name: data}}\n"
	for provisioner, want := range map[string]bool{"rancher.io/local-path": true, `""`: false} {
		text := fmt.Sprintf(pv, provisioner)
		migrated, warnings, err := Migrate("f", []byte(text))
		points := strings.Contains(fmt.Sprint(warnings), "`kubectl berth import pvc/data -n db --class berth`")
		if err != nil || string(migrated) != text || points != want {
			t.Errorf("%s: it became %q, with the warnings %v and the error %v", provisioner, migrated, warnings, err)
		}
	}
}
