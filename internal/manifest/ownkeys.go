package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file notes Berth's own annotations where they are misspelt or misplaced. Without a note, somebody could rely on
// a protection that is not there.

// ownKeys notes each annotation and label that is meant for Berth and has no effect on this kind of object.
func (c *checker) ownKeys(kind, field string, object metav1.Object) {
	for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
		if isMeantForBerth(key) && !slices.Contains(objects.AnnotationsOf[kind], key) {
			c.unusedIf(true, field+".annotations."+key, adviseOnKey(kind, key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(object.GetLabels())) {
		// Other labels may be there for a selector, whatever their domain.
		if meant, ok := keyMeant(key); ok && isMeantForBerth(key) && meant != objects.NodeKey {
			c.unusedIf(true, field+".labels."+key, "Berth reads "+meant+" as an annotation, not as a label")
		}
	}
}

// isMeantForBerth reports whether a key has Berth's domain, or one like it, such as berth.io.
func isMeantForBerth(key string) bool {
	domain, _, hasDomain := strings.Cut(strings.ToLower(key), "/")
	_, misspelt := volume.Nearest(domain+"/", []string{objects.KeyPrefix})
	return hasDomain && (misspelt || strings.HasPrefix(domain+".", "berth."))
}

// keyMeant returns the annotation of Berth's that a key is, or of which it looks like a misspelling.
func keyMeant(key string) (string, bool) {
	var names []string
	for _, kind := range slices.Sorted(maps.Keys(objects.AnnotationsOf)) {
		for _, known := range objects.AnnotationsOf[kind] {
			names = append(names, strings.TrimPrefix(known, objects.KeyPrefix))
		}
	}
	_, name, _ := strings.Cut(key, "/")
	near, ok := volume.Nearest(name, names)
	return objects.KeyPrefix + near, ok
}

// adviseOnKey says why an annotation has no effect on a kind of object.
func adviseOnKey(kind, key string) string {
	meant, ok := keyMeant(key)
	if !ok {
		return "Berth does not know this annotation"
	} else if slices.Contains(objects.AnnotationsOf[kind], meant) {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	kinds := slices.DeleteFunc(slices.Sorted(maps.Keys(objects.AnnotationsOf)), func(other string) bool {
		return !slices.Contains(objects.AnnotationsOf[other], meant)
	})
	return meant + " belongs on a " + strings.Join(kinds, " or a ")
}
