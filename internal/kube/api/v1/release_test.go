package v1

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/testenv"
)

// This file holds every later build to what the first release stored. release.json is an assignment with the fields
// that the release wrote, and release-crd.yaml is its CustomResourceDefinition. Neither file ever changes.

const (
	releaseObject = "testdata/release.json"
	releaseCRD    = "testdata/release-crd.yaml"
	generatedCRD  = "../../../../deploy/helm/berth/templates/berth.dev_assignments.yaml"
)

func read[T any](t *testing.T, path string) (value T) {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	testenv.Must(t, yaml.Unmarshal(data, &value))
	return value
}

func TestAReleasedAssignmentIsReadAndWrittenUnchanged(t *testing.T) {
	a := read[*Assignment](t, releaseObject)
	testenv.Must(t, a.Spec.CheckUnderstood())
	testenv.Must(t, CheckFeatures(nil, a.Spec.Node, a.Spec.RequiredFeatures()))
	data, err := json.Marshal(a.DeepCopy())
	testenv.Must(t, err)
	var written map[string]any
	testenv.Must(t, json.Unmarshal(data, &written))
	if diff := cmp.Diff(read[map[string]any](t, releaseObject), written); diff != "" {
		t.Error(diff)
	}
}

// A crd has the parts of a CustomResourceDefinition that users and stored objects depend on.
type crd struct {
	Metadata struct{ Name string }
	Spec     struct {
		Group, Scope string
		Names        map[string]string
		Versions     []struct {
			Name                     string
			Subresources             map[string]struct{}
			SelectableFields         []struct{ JSONPath string }
			AdditionalPrinterColumns []struct{ Name, Type, JSONPath string }
			Schema                   struct{ OpenAPIV3Schema *property }
		}
	}
}

type property struct {
	Type                 string
	Enum, Required       []string
	MaxLength            int
	Properties           map[string]*property
	Items                *property
	AdditionalProperties *property
	KeepsUnknown         bool `json:"x-kubernetes-preserve-unknown-fields"`
}

// flatten adds a property and all those inside it to a map, by path. "*" stands for an element of a list or a map.
func (p *property) flatten(path string, into map[string]*property) {
	if p == nil {
		return
	}
	into[path] = p
	p.Items.flatten(path+".*", into)
	p.AdditionalProperties.flatten(path+".*", into)
	for name, inner := range p.Properties {
		inner.flatten(path+"."+name, into)
	}
}

func schemaOf(t *testing.T, path string) map[string]*property {
	properties := map[string]*property{}
	read[crd](t, path).Spec.Versions[0].Schema.OpenAPIV3Schema.flatten("", properties)
	return properties
}

func TestTheResourceKeepsItsNamesAndColumns(t *testing.T) {
	withoutSchema := cmp.Comparer(func(_, _ *property) bool { return true })
	if diff := cmp.Diff(read[crd](t, releaseCRD), read[crd](t, generatedCRD), withoutSchema); diff != "" {
		t.Error(diff)
	}
}

func TestTheSchemaAllowsAllThatTheReleaseDid(t *testing.T) {
	generated := schemaOf(t, generatedCRD)
	for path, was := range schemaOf(t, releaseCRD) {
		now := generated[path]
		switch {
		case now == nil:
			t.Errorf("%s is gone", path)
		case now.Type != was.Type, now.MaxLength != was.MaxLength, now.KeepsUnknown != was.KeepsUnknown:
			t.Errorf("%s was %+v, and is %+v", path, was, now)
		case !subset(now.Required, was.Required):
			t.Errorf("%s required %v, and requires %v", path, was.Required, now.Required)
		case now.Enum != nil && (was.Enum == nil || !subset(was.Enum, now.Enum)):
			t.Errorf("%s allowed %v, and allows %v", path, was.Enum, now.Enum)
		}
	}
}

func subset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}

// example returns a value of the property that is not empty.
func (p *property) example() any {
	switch {
	case p.Items != nil:
		return []any{p.Items.example()}
	case p.AdditionalProperties != nil:
		return map[string]any{"key": p.AdditionalProperties.example()}
	}
	return map[string]any{"string": "text", "integer": 1, "boolean": true, "object": struct{}{}}[p.Type]
}

// The test sets each field of the schema's spec in turn, so a new field fails it until it has a feature.
func TestEachFieldSinceTheReleaseNeedsAFeature(t *testing.T) {
	released := read[struct{ Spec map[string]any }](t, releaseObject).Spec
	releasedVolume := maps.Clone(released["volume"].(map[string]any))
	releasedVolume["pod"] = nil // The release knew this field, although its controller never set it.
	check := func(path string, known bool, spec map[string]any) {
		spec["task"] = Report
		data, err := json.Marshal(spec)
		testenv.Must(t, err)
		var s Spec
		testenv.Must(t, json.Unmarshal(data, &s))
		testenv.Must(t, s.CheckUnderstood())
		if err := CheckFeatures(nil, "node1", s.RequiredFeatures()); (err == nil) != known {
			t.Errorf("%s: known to the release: %v, but the check of features gives: %v", path, known, err)
		}
	}
	schema := schemaOf(t, generatedCRD)
	for name, p := range schema[".spec"].Properties {
		_, known := released[name]
		check("spec."+name, known, map[string]any{name: p.example()})
	}
	for name, p := range schema[".spec.volume"].Properties {
		_, known := releasedVolume[name]
		check("spec.volume."+name, known, map[string]any{"volume": map[string]any{name: p.example()}})
	}
}

func TestEachTaskOfTheSchemaIsUnderstood(t *testing.T) {
	released := schemaOf(t, releaseCRD)[".spec.task"].Enum
	for _, task := range schemaOf(t, generatedCRD)[".spec.task"].Enum {
		s := Spec{Task: Task(task)}
		testenv.Must(t, s.CheckUnderstood())
		err := CheckFeatures(nil, "node1", s.RequiredFeatures())
		if (err == nil) != slices.Contains(released, task) {
			t.Errorf("%s: the release had %s, but the check of features gives: %v",
				task, strings.Join(released, ", "), err)
		}
	}
}
