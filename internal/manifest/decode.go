package manifest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A budget counts the values and bytes decoded so far, so that YAML aliases cannot expand a small file without limit.
type budget struct{ values, text int }

// A decoder fills an object from YAML. The Go type of each field decides how its value is read, so an unquoted 4096 or
// True is accepted for a string.
type decoder struct {
	*origin
	budget *budget
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// charge counts a node against the budget, and fails if the input exceeds a limit.
func (d decoder) charge(n *yaml.Node, path string, depth int) error {
	d.budget.values++
	d.budget.text += len(n.Value)
	switch {
	case depth > MaxDepth:
		return d.errorf("", "is nested more than %d deep", MaxDepth)
	case d.budget.values > MaxValues || d.budget.text > MaxText:
		return d.errorf(path, "the input expands to more than the limit of %d values or %d MiB", MaxValues, MaxText>>20)
	}
	return nil
}

// value decodes n into out. Path names the field in errors.
func (d decoder) value(n *yaml.Node, out reflect.Value, path string, depth int) error {
	n = resolveAlias(n)
	if err := d.charge(n, path, depth); err != nil || isNull(n) {
		return err
	}
	if raw, ok := out.Addr().Interface().(**yaml.Node); ok {
		*raw = n
		return nil
	}
	if out.Kind() == reflect.Pointer {
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	switch special := out.Addr().Interface().(type) {
	case *resource.Quantity:
		return d.quantity(n, special, path)
	case *[]byte:
		var err error
		*special, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(n.Value), ""))
		if err != nil || n.Kind != yaml.ScalarNode {
			plain := "stringData"
			if strings.HasPrefix(path, "binaryData.") {
				plain = "data"
			}
			return d.errorf(path, "is not base64; plain text goes under %s", plain)
		}
		return nil
	case json.Unmarshaler:
		data, err := d.json(n, path, depth)
		if err == nil && special.UnmarshalJSON(data) != nil {
			err = d.errorf(path, "%s is not a valid %s", data, out.Type().Name())
		}
		return err
	}
	switch out.Kind() { //nolint:exhaustive // the rest are scalars
	case reflect.Struct:
		return d.fields(n, out, path, depth)
	case reflect.Map:
		return d.entries(n, out, path, depth)
	case reflect.Slice:
		return d.items(n, out, path, depth)
	}
	return d.scalar(n, out, path)
}

func (d decoder) scalar(n *yaml.Node, out reflect.Value, path string) error {
	switch {
	case n.Kind != yaml.ScalarNode:
		return d.errorf(path, "must be a single value; check the indentation below it")
	case out.Kind() == reflect.String:
		out.SetString(n.Value)
	case out.Kind() == reflect.Bool:
		value, err := volume.BoolOption(map[string]string{"": n.Value}, "", false)
		if err != nil {
			return d.errorf(path, "%q is neither true nor false", n.Value)
		}
		out.SetBool(value)
	case out.CanInt():
		value, err := strconv.ParseInt(n.Value, 0, out.Type().Bits())
		if err != nil {
			return d.errorf(path, "%q is not a whole number", n.Value)
		}
		out.SetInt(value)
	}
	return nil
}

func (d decoder) quantity(n *yaml.Node, out *resource.Quantity, path string) (err error) {
	if !strings.HasSuffix(path, ".storage") && !strings.HasSuffix(path, ".sizeLimit") {
		// Other quantities matter only if a volume shows them. A large exponent would be slow to parse.
		_, exponent, _ := strings.Cut(strings.ToLower(n.Value), "e")
		parsable := len(n.Value) < 20 && len(exponent) <= 2
		if parsable {
			*out, err = resource.ParseQuantity(n.Value)
		}
		if !parsable || err != nil {
			d.badQuantities = append(d.badQuantities, path)
		}
		return nil
	}
	if *out, err = volume.ParseQuantity(n.Value); err != nil {
		return d.errorf(path, "%w", err)
	}
	return nil
}

func (d decoder) items(n *yaml.Node, out reflect.Value, path string, depth int) error {
	if n.Kind != yaml.SequenceNode {
		return d.errorf(path, `must be a list; start each item with "- "`)
	}
	out.Set(reflect.MakeSlice(out.Type(), 0, 0))
	for i, item := range n.Content {
		at := fmt.Sprintf("%s[%d]", path, i)
		d.lines[at] = item.Line
		d.budget.text += int(out.Type().Elem().Size()) // Even an empty item takes the memory of a whole struct.
		out.Set(reflect.Append(out, reflect.Zero(out.Type().Elem())))
		if err := d.value(item, out.Index(i), at, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) entries(n *yaml.Node, out reflect.Value, path string, depth int) error {
	pairs, err := d.pairs(n, path, depth)
	out.Set(reflect.MakeMap(out.Type()))
	for _, p := range pairs {
		value := reflect.New(out.Type().Elem()).Elem()
		// This annotation should be a string of JSON, but is also accepted as YAML.
		isAffinity := p.key == objects.AlphaAffinity && value.Kind() == reflect.String
		if isAffinity && resolveAlias(p.value).Kind == yaml.MappingNode {
			var data []byte
			data, err = d.json(p.value, p.path, depth)
			value.SetString(string(data))
		} else {
			err = d.value(p.value, value, p.path, depth+1)
		}
		if err != nil {
			break
		}
		out.SetMapIndex(reflect.ValueOf(p.key).Convert(out.Type().Key()), value)
	}
	return err
}

func (d decoder) fields(n *yaml.Node, out reflect.Value, path string, depth int) error {
	pairs, err := d.pairs(n, path, depth)
	if err != nil {
		return err
	}
	known := fieldsOf(out.Type())
	for _, p := range pairs {
		index, ok := known[p.key]
		switch {
		case !ok:
			if cause := explainUnknownField(out.Type(), p.key); cause != "" {
				return d.errorf(p.path, "%s", cause)
			} else if out.Type().PkgPath() != "" && !strings.HasPrefix(p.key, "x-") {
				d.unknown = append(d.unknown, p.path)
			}
		case p.key != "status" && p.key != "managedFields": // Those two are written by the API server.
			if err := d.value(p.value, out.FieldByIndex(index), p.path, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

type pair struct {
	key, path string
	value     *yaml.Node
}

// pairs lists a mapping's entries, including those that it merges in with "<<".
func (d decoder) pairs(n *yaml.Node, path string, depth int) ([]pair, error) {
	n = resolveAlias(n)
	if n.Kind != yaml.MappingNode {
		return nil, d.errorf(path, `must be "key: value" lines; check the indentation, and the space after each colon`)
	}
	var pairs []pair
	var merges []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolveAlias(n.Content[i]), n.Content[i+1]
		if err := d.charge(key, path, depth); err != nil {
			return nil, err
		}
		if key.ShortTag() == "!!merge" {
			merges = append(merges, value)
			if resolveAlias(value).Kind == yaml.SequenceNode {
				merges = append(merges[:len(merges)-1], resolveAlias(value).Content...)
			}
			continue
		}
		at := strings.TrimPrefix(path+"."+key.Value, ".")
		d.lines[at] = key.Line
		if first, twice := lines[key.Value]; twice {
			return nil, d.errorf(at,
				"duplicate key, first given on line %d; remove one, or add the --- that separates two objects", first)
		}
		lines[key.Value], pairs = key.Line, append(pairs, pair{key.Value, at, value})
	}
	for _, merge := range merges {
		merged, err := d.pairs(merge, path, depth+1)
		if err != nil {
			return nil, err
		}
		for _, p := range merged {
			if line, own := lines[p.key]; own {
				d.lines[p.path] = line
			} else {
				lines[p.key], pairs = p.value.Line, append(pairs, p)
			}
		}
	}
	return pairs, nil
}

// json converts a node to JSON, for a value whose Go type does not say how to read it.
func (d decoder) json(n *yaml.Node, path string, depth int) (json.RawMessage, error) {
	n = resolveAlias(n)
	err := d.charge(n, path, depth)
	switch {
	case err != nil:
		return nil, err
	case n.Kind == yaml.MappingNode:
		pairs, err := d.pairs(n, path, depth)
		object := map[string]json.RawMessage{}
		for i := 0; err == nil && i < len(pairs); i++ {
			object[pairs[i].key], err = d.json(pairs[i].value, path, depth+1)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(object)
	case n.Kind == yaml.SequenceNode:
		list := make([]json.RawMessage, len(n.Content))
		for i, item := range n.Content {
			if list[i], err = d.json(item, path+"[]", depth+1); err != nil {
				return nil, err
			}
		}
		return json.Marshal(list)
	case n.ShortTag() == "!!int" && !strings.HasSuffix(path, "[]") && json.Valid([]byte(n.Value)):
		// A number, such as a port, stays one. List items, such as a selector's values, become strings.
		return json.RawMessage(n.Value), nil
	}
	return json.Marshal(n.Value)
}
