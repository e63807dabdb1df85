package config

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-storage/berth/internal/volume"
)

// explainDecodeError replaces the decoder's error, which speaks of Go types, with one that names the line and the
// field. It returns failure itself if it finds no mistake.
func explainDecodeError(data []byte, failure error) error {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return fmt.Errorf("%s; check the indentation (spaces, not tabs)", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	for _, root := range document.Content {
		if err := checkShape(root, reflect.TypeFor[File](), "the file"); err != nil {
			return err
		}
	}
	return failure
}

// checkShape checks that a YAML node can be decoded into the type t. Name is what an error calls the node.
func checkShape(n *yaml.Node, t reflect.Type, name string) (err error) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	parser, isParsed := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(t))
	switch kind := t.Kind(); {
	case n.Kind == yaml.AliasNode || n.ShortTag() == "!!null":
	case isParsed && n.Kind == yaml.ScalarNode:
		if bad := parser.UnmarshalText([]byte(n.Value)); bad != nil {
			err = fmt.Errorf("line %d: %s: %w", n.Line, name, bad)
		}
	case isParsed:
		err = fmt.Errorf("line %d: %s must be a single value", n.Line, name)
	case kind == reflect.Slice && n.Kind == yaml.SequenceNode:
		for i := 0; err == nil && i < len(n.Content); i++ {
			err = checkShape(n.Content[i], t.Elem(), "each item of "+name)
		}
	case kind == reflect.Slice:
		err = fmt.Errorf(`line %d: %s must be a list; start each item with "- "`, n.Line, name)
	case (kind == reflect.Struct || kind == reflect.Map) && n.Kind == yaml.MappingNode:
		for i := 0; err == nil && i < len(n.Content); i += 2 {
			err = checkEntry(n.Content[i], n.Content[i+1], t)
		}
	case kind == reflect.Struct || kind == reflect.Map:
		err = fmt.Errorf(`line %d: %s must be "key: value" lines`, n.Line, name)
	case n.Kind != yaml.ScalarNode:
		err = fmt.Errorf("line %d: %s must be a single value", n.Line, name)
	}
	return err
}

// checkEntry checks one key and value of a mapping that is decoded into the struct or map type in.
func checkEntry(key, value *yaml.Node, in reflect.Type) error {
	if in.Kind() == reflect.Map {
		return checkShape(value, in.Elem(), key.Value)
	}
	fields := map[string]reflect.Type{}
	for field := range in.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" {
			fields[name] = field.Type
		}
	}
	if t := fields[key.Value]; t != nil {
		return checkShape(value, t, key.Value)
	}
	return fmt.Errorf("line %d: unknown field %q; %s", key.Line, key.Value,
		volume.Suggest(key.Value, slices.Sorted(maps.Keys(fields))))
}
