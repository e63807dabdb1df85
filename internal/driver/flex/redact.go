package flex

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/berth-storage/berth/internal/volume"
)

const hidden = "[secret]"

var secretOption = regexp.MustCompile(`(kubernetes\.io\\*/secret\\*/[^"\\]*\\*"\s*:\s*\\*")[^"\\]*`)

// maxEscaped is the length of the longest secret that is searched for in all its escaped forms. Passwords are shorter
// than this, and keys and certificates are printed line by line, so each line is matched separately.
const maxEscaped = 256

// redactor returns a function that removes secrets from text, plain or encoded.
func redactor(secrets volume.Secrets) func(string) string {
	var forms []string
	for _, value := range secrets {
		quoted, _ := json.Marshal(string(value))
		encoded := base64.StdEncoding.EncodeToString(value)
		forms = append(forms, encoded, strings.TrimSpace(string(value)), string(quoted[1:len(quoted)-1]))
		for line := range strings.Lines(string(value)) {
			line = strings.TrimSpace(line)
			if len(line) >= 8 {
				forms = append(forms, line)
			}
		}
	}
	forms = slices.DeleteFunc(forms, func(form string) bool { return form == "" })
	slices.SortFunc(forms, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	var pairs, patterns []string
	for _, form := range slices.Compact(forms) {
		if len(form) <= maxEscaped && utf8.ValidString(form) && len(patterns) < 64 {
			patterns = append(patterns, anyEscaping(form))
		} else {
			pairs = append(pairs, form, hidden)
		}
	}
	replacer := strings.NewReplacer(pairs...)
	escaped := regexp.MustCompile(strings.Join(patterns, "|"))
	return func(s string) string {
		s = replacer.Replace(s)
		if len(patterns) > 0 {
			s = escaped.ReplaceAllLiteralString(s, hidden)
		}
		return secretOption.ReplaceAllString(s, "${1}"+hidden)
	}
}

// anyEscaping returns a pattern that matches text, plain or escaped for a URL, a shell, JSON or Python.
func anyEscaping(text string) string {
	var pattern strings.Builder
	for _, r := range text {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			pattern.WriteRune(r)
			continue
		}
		var bytes, units strings.Builder
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&bytes, `(?:%%|\\+x)%02x`, b)
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&units, `\\+u%04x`, unit)
		}
		special := map[rune]string{' ': `|\+`, '\'': `|'\\''|'"'"'`}[r]
		fmt.Fprintf(&pattern, `(?:(?i:%s|%s)%s|\\*\x{%x})`, &bytes, &units, special, r)
	}
	return pattern.String()
}
