package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	sigsyaml "sigs.k8s.io/yaml"
)

// An editor changes parts of a file's text, found by their nodes, and leaves every
// other byte as it is.
type editor struct {
	text    []byte
	lines   []int // where each starts
	newline string
	edits   []edit
}

type edit struct {
	from, to int
	text     string
}

func newEditor(text []byte) *editor {
	e := &editor{text: text, newline: "\n"}
	at := 0
	for line := range bytes.Lines(text) {
		e.lines, at = append(e.lines, at), at+len(line)
	}
	if bytes.Contains(text, []byte("\r\n")) {
		e.newline = "\r\n"
	}
	return e
}

// result returns the text with all edits. One that was made twice, through an alias, counts once.
func (e *editor) result() []byte {
	slices.SortStableFunc(e.edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var out []byte
	at, made := 0, map[edit]bool{}
	for _, change := range e.edits {
		if !made[change] && change.from >= at {
			out, at, made[change] = append(append(out, e.text[at:change.from]...), change.text...), change.to, true
		}
	}
	return append(out, e.text[at:]...)
}

var properties = regexp.MustCompile(`^([&!]\S*\s+)*`)

// start returns where a node begins, after any anchor and tag.
func (e *editor) start(n *yaml.Node) int {
	at := e.lines[min(n.Line, len(e.lines))-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(e.text[at:])
		at += size
	}
	return at + len(properties.Find(e.text[at:]))
}

var (
	doubleQuoted = regexp.MustCompile(`^"(?:[^"\\]|\\(?s:.))*"`)
	singleQuoted = regexp.MustCompile(`^'(?:[^']|'')*'`)
	filler       = regexp.MustCompile(`^(?:[\s,]|#.*)*`)
)

// end returns where a node ends.
func (e *editor) end(n *yaml.Node) int {
	at := e.start(n)
	switch {
	case n.Kind == yaml.AliasNode:
		return at + len("*"+n.Value)
	case n.Style&yaml.DoubleQuotedStyle != 0:
		return at + len(doubleQuoted.Find(e.text[at:]))
	case n.Style&yaml.SingleQuotedStyle != 0:
		return at + len(singleQuoted.Find(e.text[at:]))
	case n.Kind == yaml.ScalarNode: // its words stand in the text as they are
		if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
			at += max(0, bytes.IndexByte(e.text[at:], '\n'))
		}
		for word := range strings.FieldsSeq(n.Value) {
			at = min(len(e.text), at+max(0, bytes.Index(e.text[at:], []byte(word)))+len(word))
		}
		return at
	case len(n.Content) > 0:
		at = e.end(n.Content[len(n.Content)-1])
	default:
		at++
	}
	if n.Style&yaml.FlowStyle != 0 {
		at = min(len(e.text), at+len(filler.Find(e.text[at:]))+1)
	}
	return at
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // strings always encode
	return string(quoted)
}

var plainWord = regexp.MustCompile(`^[a-zA-Z][\w./-]*$`)

// word writes a string, with quotes if its neighbour has them or if it needs them.
func word(text string, beside *yaml.Node) string {
	var read string
	if beside.Style&yaml.DoubleQuotedStyle == 0 && plainWord.MatchString(text) &&
		sigsyaml.Unmarshal([]byte(text), &read) == nil &&
		read == text {
		return text
	}
	return quote(text)
}

// replace puts another string in a scalar's place.
func (e *editor) replace(n *yaml.Node, text string) { e.overwrite(n, word(text, n)) }

func (e *editor) overwrite(n *yaml.Node, text string) {
	from := e.start(n)
	if e.end(n) == from {
		text = " " + text // an empty value starts right at its colon
	}
	e.edits = append(e.edits, edit{from, e.end(n), text})
}

// insert adds a pair, whose value is JSON, to a mapping in front of one of its keys.
func (e *editor) insert(mapping, before *yaml.Node, key string, value []byte) {
	text := word(key, before) + ": " + string(value) + ", "
	if mapping.Style&yaml.FlowStyle == 0 {
		block, _ := sigsyaml.JSONToYAML([]byte("{" + quote(key) + ":" + string(value) + "}")) // it is valid
		text = strings.ReplaceAll(string(block), "\n", e.newline+strings.Repeat(" ", before.Column-1))
	}
	e.edits = append(e.edits, edit{e.start(before), e.start(before), text})
}

// remove takes a pair out of a mapping that has others.
func (e *editor) remove(mapping *yaml.Node, at int) {
	key := mapping.Content[at]
	from, to := e.start(key), e.end(mapping.Content[at+1])
	rest, _, _ := bytes.Cut(e.text[to:], []byte("\n"))
	switch line := e.lines[key.Line-1]; {
	case mapping.Style&yaml.FlowStyle == 0 && len(bytes.TrimSpace(rest)) == 0 && len(bytes.TrimSpace(e.text[line:from])) == 0:
		from, to = line, min(len(e.text), to+len(rest)+1)
	case mapping.Style&yaml.FlowStyle == 0:
		to += len(rest) - len(bytes.TrimLeft(rest, " ")) // a comment stays
	case at+2 < len(mapping.Content):
		to = e.start(mapping.Content[at+2])
	default:
		from = e.end(mapping.Content[at-1])
	}
	e.edits = append(e.edits, edit{from, to, ""})
}
