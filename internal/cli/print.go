package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/berth-storage/berth/internal/volume"
)

// escapeControls escapes unprintable characters, so that text from manifests and drivers cannot control the terminal.
func escapeControls(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// warn writes to stderr.
func warn(text string) {
	for _, line := range lines(text) {
		fmt.Fprintln(os.Stderr, "berth:", escapeControls(line))
	}
}

func printTable(indent string, rows [][]string) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escapeControls(strings.Join(lines(cell), "; "))
			if cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, indent+strings.Join(cells, "\t"))
	}
	_ = w.Flush()
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return duration.HumanDuration(time.Since(t))
}

func size(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return volume.FormatSize(bytes)
}

// A reporter prints a command's changes, warnings and progress.
type reporter struct {
	// quiet is set if stdout belongs to the program that `berth run` started, or to a stream.
	quiet bool
	mu    sync.Mutex
	bar   bar
	// printed has the lines that went to stderr, so that none is repeated. It is nil for a daemon.
	printed map[string]bool
}

func (r *reporter) Changed(subject, how string) {
	if r.clearBar(); !r.quiet {
		fmt.Println(escapeControls(subject), escapeControls(how))
	}
}

func (r *reporter) Note(message string) {
	if fresh := r.newLines(message); fresh != "" {
		r.clearBar()
		warn(fresh)
	}
}

// newLines returns the lines of a message that have not been printed yet, and marks them as printed. An indented line
// continues the one before it, so it is kept if any earlier line of the message was.
func (r *reporter) newLines(message string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.printed == nil {
		return message
	}
	var fresh []string
	for line := range strings.SplitSeq(message, "\n") {
		if continues := strings.TrimSpace(line) != line; !r.printed[line] || continues && len(fresh) > 0 {
			fresh, r.printed[line] = append(fresh, line), true
		}
	}
	return strings.Join(fresh, "\n")
}

// finalError removes from a command's error the lines that were already printed as warnings. If none is left, the
// result only sets the exit status.
func (r *reporter) finalError(err error) error {
	if _, silent := errors.AsType[exitStatus](err); err == nil || silent {
		return err
	}
	if fresh := r.newLines(err.Error()); fresh != "" {
		return errors.New(fresh)
	}
	return exitStatus(1)
}

func (r *reporter) Progress(work string, done, total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bar.show(work, done, total)
}

// clearBar makes room for a line of text.
func (r *reporter) clearBar() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bar.clear()
}
