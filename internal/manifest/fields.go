package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/volume"
)

var fieldCache sync.Map // It maps each reflect.Type to the result of fieldsOf.

// fieldsOf maps the names of a struct's fields, as manifests spell them, to their indexes.
func fieldsOf(t reflect.Type) map[string][]int {
	if cached, ok := fieldCache.Load(t); ok {
		fields, _ := cached.(map[string][]int)
		return fields
	}
	fields := map[string][]int{}
	for i := range t.NumField() {
		field := t.Field(i)
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = []int{i}
		} else if field.Anonymous {
			for name, index := range fieldsOf(field.Type) {
				fields[name] = append([]int{i}, index...)
			}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// storageFields are the fields that Berth acts on. A misspelt or misplaced one is an error, because ignoring it could
// put data in the wrong place. Any other unknown field may simply be from a newer Kubernetes.
var storageFields = strings.Fields(`
	metadata spec name namespace annotations labels containers command args securityContext
	volumes volumeMounts volumeDevices mountPath devicePath subPath readOnly
	fsGroup fsGroupChangePolicy runAsUser runAsGroup supplementalGroups seLinuxOptions
	flexVolume emptyDir hostPath nfs csi local ephemeral persistentVolumeClaim volumeClaimTemplate claimName
	driver fsType options secretRef sizeLimit medium path type server volumeHandle volumeAttributes
	accessModes resources requests storage storageClassName volumeMode volumeName selector matchLabels matchExpressions
	capacity claimRef nodeAffinity required nodeSelectorTerms mountOptions persistentVolumeReclaimPolicy
	provisioner parameters reclaimPolicy allowVolumeExpansion volumeBindingMode data stringData
	size cleanupDelay logCollectCopy thin pool share dataSource dataSourceRef persistentVolumeClaimName`)

// explainUnknownField says what is wrong with an unknown key in a struct. It returns "" if the key may be a field from
// a newer Kubernetes.
func explainUnknownField(t reflect.Type, key string) string {
	if t.PkgPath() == "" {
		return "" // An unnamed struct reads only part of a document.
	}
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(fieldsOf(t))), func(name string) bool {
		return !slices.Contains(storageFields, name)
	})
	if near, ok := volume.Nearest(key, own); ok {
		return fmt.Sprintf("unknown field; did you mean %q?", near)
	}
	if slices.Contains(storageFields, key) && len(own) > 0 {
		if fieldsOf(t)[key+"s"] != nil {
			return fmt.Sprintf("unknown field; did you mean %q?", key+"s")
		}
		return fmt.Sprintf("this field does not belong in a %s; check its indentation", t.Name())
	}
	if longer := slices.DeleteFunc(own, func(name string) bool { return !abbreviates(key, name) }); len(longer) > 0 {
		return fmt.Sprintf(`unknown field; did you mean "%s"?`, strings.Join(longer, `" or "`))
	}
	return ""
}

// podVolumeFieldPattern matches the paths of a pod's fields that concern a volume.
var podVolumeFieldPattern = regexp.MustCompile(`^spec\.volumes\[\d+\]\.|\.volume(Mounts|Devices)\[`)

// unknownFields notes the first few unknown fields that were skipped. Most of a pod's fields are not about storage, so
// only those of its volumes and mounts count.
func (c *checker) unknownFields(object metav1.Object) {
	const few = 3
	fields := c.unknown
	if _, isPod := object.(*corev1.Pod); isPod {
		fields = slices.DeleteFunc(fields, func(field string) bool { return !podVolumeFieldPattern.MatchString(field) })
	}
	for _, field := range fields[:min(len(fields), few)] {
		c.note(field, "skipped: Berth does not know this field")
	}
	if len(fields) > few {
		c.note("", "further unknown fields that were skipped: %d", len(fields)-few)
	}
	c.unknown = nil
}

// abbreviates reports whether short is name with letters left out, as params is of parameters.
func abbreviates(short, name string) bool {
	rest, found := strings.ToLower(name), len(short) >= 4
	for _, letter := range strings.ToLower(short) {
		if !found {
			break
		}
		_, rest, found = strings.Cut(rest, string(letter))
	}
	return found
}
