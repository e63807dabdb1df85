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
	lines   []int // These are the offsets at which the lines start.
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

// result returns the text with all edits applied. An edit that was made twice, through an alias, is applied once.
func (e *editor) result() []byte {
	slices.SortStableFunc(e.edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var out []byte
	at, made := 0, map[edit]bool{}
	for _, change := range e.edits {
		if !made[change] && change.from >= at {
			out = append(append(out, e.text[at:change.from]...), change.text...)
			at, made[change] = change.to, true
		}
	}
	return append(out, e.text[at:]...)
}

var anchorsAndTags = regexp.MustCompile(`^([&!]\S*\s+)*`)

// start returns where a node begins, after any anchor and tag.
func (e *editor) start(n *yaml.Node) int {
	at := e.lines[min(n.Line, len(e.lines))-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(e.text[at:])
		at += size
	}
	return at + len(anchorsAndTags.Find(e.text[at:]))
}

var (
	doubleQuoted          = regexp.MustCompile(`^"(?:[^"\\]|\\(?s:.))*"`)
	singleQuoted          = regexp.MustCompile(`^'(?:[^']|'')*'`)
	separatorsAndComments = regexp.MustCompile(`^(?:[\s,]|#.*)*`)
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
	case n.Kind == yaml.ScalarNode: // An unquoted scalar has no escapes, so its words can be found in the text.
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
		at = min(len(e.text), at+len(separatorsAndComments.Find(e.text[at:]))+1)
	}
	return at
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // Strings always encode.
	return string(quoted)
}

var plainWord = regexp.MustCompile(`^[a-zA-Z][\w./-]*$`)

// quoteIfNeeded returns text as a YAML scalar. It adds quotes if the node beside it has double quotes, or if YAML would
// read the bare text as something else.
func quoteIfNeeded(text string, beside *yaml.Node) string {
	var read string
	safeUnquoted := plainWord.MatchString(text) && sigsyaml.Unmarshal([]byte(text), &read) == nil && read == text
	if safeUnquoted && beside.Style&yaml.DoubleQuotedStyle == 0 {
		return text
	}
	return quote(text)
}

// replace puts another string in a scalar's place.
func (e *editor) replace(n *yaml.Node, text string) { e.overwrite(n, quoteIfNeeded(text, n)) }

// overwrite replaces a node with literal YAML text.
func (e *editor) overwrite(n *yaml.Node, text string) {
	from := e.start(n)
	if e.end(n) == from {
		text = " " + text // An empty value starts right after its colon.
	}
	e.edits = append(e.edits, edit{from, e.end(n), text})
}

// insert adds a pair, whose value is JSON, to a mapping in front of one of its keys.
func (e *editor) insert(mapping, before *yaml.Node, key string, value []byte) {
	text := quoteIfNeeded(key, before) + ": " + string(value) + ", "
	if mapping.Style&yaml.FlowStyle == 0 {
		block, _ := sigsyaml.JSONToYAML([]byte("{" + quote(key) + ":" + string(value) + "}")) // The JSON is valid.
		text = strings.ReplaceAll(string(block), "\n", e.newline+strings.Repeat(" ", before.Column-1))
	}
	e.edits = append(e.edits, edit{e.start(before), e.start(before), text})
}

// remove deletes the pair whose key is mapping.Content[at]. The mapping must have other pairs.
func (e *editor) remove(mapping *yaml.Node, at int) {
	key := mapping.Content[at]
	from, to := e.start(key), e.end(mapping.Content[at+1])
	rest, _, _ := bytes.Cut(e.text[to:], []byte("\n"))
	line, blockStyle := e.lines[key.Line-1], mapping.Style&yaml.FlowStyle == 0
	switch {
	case blockStyle && isBlank(rest) && isBlank(e.text[line:from]): // The pair has its lines to itself.
		from, to = line, min(len(e.text), to+len(rest)+1)
	case blockStyle:
		to += len(rest) - len(bytes.TrimLeft(rest, " ")) // Keep a comment that follows the pair.
	case at+2 < len(mapping.Content):
		to = e.start(mapping.Content[at+2])
	default:
		from = e.end(mapping.Content[at-1])
	}
	e.edits = append(e.edits, edit{from, to, ""})
}

func isBlank(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }
