//go:build e2e

package upgrade_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// changeable names the fields that must keep their type but not their value:
// sentences for people, which may be reworded, and measurements.
var changeable = []string{
	"message", "waiting", "why", "problem", "unfit",
	"free", "usedBytes", "freeBytes", "inodes", "usedInodes",
}

// keepsJSON is the script command keeps-json.
func keepsJSON(ts *testscript.TestScript, negated bool, files []string) {
	if len(files) != 2 {
		ts.Fatalf("usage: keeps-json OLD NEW")
	}
	var before, after any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(files[0])), &before))
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(files[1])), &after))
	switch lost := losses("", before, after); {
	case len(lost) > 0 && !negated:
		ts.Fatalf("%s differs from %s:\n%s", files[1], files[0], strings.Join(lost, "\n"))
	case len(lost) == 0 && negated:
		ts.Fatalf("%s has every field of %s", files[1], files[0])
	}
}

// losses describes each part of the JSON value before that is missing or different in after.
// Objects may gain fields, and arrays may gain elements at their end.
func losses(path string, before, after any) (lost []string) {
	if reflect.TypeOf(before) != reflect.TypeOf(after) {
		return []string{fmt.Sprintf("%s was %#v, and is now %#v", path, before, after)}
	}
	switch before := before.(type) {
	case map[string]any:
		after := after.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(before)) {
			if value, found := after[key]; found {
				lost = append(lost, losses(path+"."+key, before[key], value)...)
			} else {
				lost = append(lost, path+"."+key+" is missing")
			}
		}
	case []any:
		after := after.([]any)
		if len(after) < len(before) {
			return []string{fmt.Sprintf("%s had %d elements, and now has %d", path, len(before), len(after))}
		}
		for i := range before {
			lost = append(lost, losses(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])...)
		}
	default:
		field := path[strings.LastIndex(path, ".")+1:]
		if before != after && !slices.Contains(changeable, field) {
			lost = append(lost, fmt.Sprintf("%s was %#v, and is now %#v", path, before, after))
		}
	}
	return lost
}
