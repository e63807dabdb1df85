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

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/berth-storage/berth/internal/volume"
)

// plain keeps text from manifests and drivers from steering the terminal.
func plain(text string) string {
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
		fmt.Fprintln(os.Stderr, "berth:", plain(line))
	}
}

func printTable(indent string, rows [][]string) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = plain(strings.Join(lines(cell), "; "))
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

// reporter shows a command's doings.
type reporter struct {
	quiet bool // stdout is another program's
	mu    sync.Mutex
	shown time.Time // when the open line of progress was written
	// said has the lines that went to stderr, so that none goes there twice. It is nil for a daemon.
	said map[string]bool
}

func (r *reporter) Changed(subject, how string) {
	if !r.quiet {
		fmt.Println(plain(subject), plain(how))
	}
}

func (r *reporter) Note(message string) {
	if news := r.unsaid(message); news != "" {
		warn(news)
	}
}

// unsaid returns the lines of a message that have not been shown, and counts them as shown.
func (r *reporter) unsaid(message string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.said == nil {
		return message
	}
	var news []string
	for line := range strings.SplitSeq(message, "\n") {
		if continues := strings.TrimSpace(line) != line; !r.said[line] || continues && len(news) > 0 {
			news, r.said[line] = append(news, line), true
		}
	}
	return strings.Join(news, "\n")
}

// conclude returns what is left to say of a command's outcome, since a fault may be both an event and a failure.
func (r *reporter) conclude(err error) error {
	if _, silent := errors.AsType[exitStatus](err); err == nil || silent {
		return err
	}
	if news := r.unsaid(err.Error()); news != "" {
		return errors.New(news)
	}
	return exitStatus(1)
}

func (r *reporter) Progress(subject string, done, total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !term.IsTerminal(int(os.Stderr.Fd())) || done < total && time.Since(r.shown) < 200*time.Millisecond {
		return
	}
	r.shown = time.Now()
	fmt.Fprintf(
		os.Stderr,
		"\rwiping %s: %3.0f%% of %s to write",
		plain(subject),
		100*float64(done)/float64(total),
		volume.FormatSize(total),
	)
	if done == total {
		r.endLine()
	}
}

func (r *reporter) endLine() {
	if !r.shown.IsZero() {
		fmt.Fprintln(os.Stderr)
	}
	r.shown = time.Time{}
}
