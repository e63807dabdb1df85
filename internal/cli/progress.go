package cli

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A bar shows the progress of one piece of long work on standard error, if that is a terminal. When another begins, or
// a message is printed, the bar goes away. Its zero value is ready for use, by one goroutine at a time.
type bar struct {
	work string
	// drawn is nil while there is no bar.
	drawn *progressbar.ProgressBar
}

var onTerminal = term.IsTerminal(int(os.Stderr.Fd()))

// show draws the bar. Total is 0 if it is not known.
func (b *bar) show(work string, done, total int64) {
	if !onTerminal {
		return
	}
	if total == 0 {
		total = -1 // That makes it a spinner.
	}
	if work != b.work || b.drawn != nil && (total < 0) != (b.drawn.GetMax64() < 0) {
		b.clear()
	}
	if b.work = work; b.drawn == nil {
		b.drawn = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(escapeControls(work)),
			progressbar.OptionShowBytes(total > 0), progressbar.OptionUseIECUnits(true),
			progressbar.OptionSetWidth(16), progressbar.OptionThrottle(200*time.Millisecond),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetElapsedTime(total > 0),
			progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	} else if total != b.drawn.GetMax64() {
		b.drawn.ChangeMax64(total)
	}
	_ = b.drawn.Set64(min(done, max(total-1, 0))) // A bar that is full would go before the work has ended.
}

func (b *bar) clear() {
	if b.drawn != nil {
		_ = b.drawn.Clear()
	}
	*b = bar{}
}
