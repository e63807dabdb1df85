package bench_test

import (
	"fmt"
	"html"
	"log"
	"os"
	"strings"
)

// A target bounds the ratio of Berth's figure to the baseline's.
type target struct {
	ratio float64
	least bool
}

func atMost(ratio float64) target  { return target{ratio, false} }
func atLeast(ratio float64) target { return target{ratio, true} }

type row struct {
	work, against, unit string
	berth, baseline     float64
	target
}

var rows []row

func add(work, against, unit string, berth, baseline float64, t target) {
	rows = append(rows, row{work, against, unit, berth, baseline, t})
}

// cost is 1 at the target, and less where Berth does better.
func (r row) cost() float64 {
	if r.least {
		return r.ratio / (r.berth / r.baseline)
	}
	return r.berth / r.baseline / r.ratio
}

// report prints the table as Markdown, and draws the chart into the file that CHART names.
func report() {
	const left, unit, widest, height = 340, 120, 4.0, 22
	var bars strings.Builder
	fmt.Println("| Work | Berth | Baseline | Ratio | Target |\n|---|---|---|---|---|")
	for i, r := range rows {
		verdict, colour := "", "#2a7f62"
		if r.cost() > 1 {
			verdict, colour = ", **missed**", "#c2572b"
		}
		bound := "≤"
		if r.least {
			bound = "≥"
		}
		fmt.Printf(
			"| %s | %.4g %s | %.4g: %s | %.2f | %s %.2f%s |\n",
			r.work,
			r.berth,
			r.unit,
			r.baseline,
			r.against,
			r.berth/r.baseline,
			bound,
			r.ratio,
			verdict,
		)
		y, width := 30+i*height, min(r.cost(), widest)*unit
		fmt.Fprintf(
			&bars,
			`<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/><text x="%.0f" y="%d">%.2f</text>`+"\n",
			left-8,
			y+12,
			html.EscapeString(strings.ReplaceAll(r.work, "`", "")),
			left,
			y,
			width,
			colour,
			left+max(width, unit)+6,
			y+12,
			r.cost(),
		)
	}
	if path := os.Getenv("CHART"); path != "" {
		bottom := 34 + len(rows)*height
		if err := os.WriteFile(
			path,
			fmt.Appendf(
				nil,
				`<svg xmlns="http://www.w3.org/2000/svg" width="880" height="%[1]d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/><text x="%[2]d" y="18">Cost as a multiple of the target (the line); shorter is better</text>
%[3]s<path d="M%[4]d 24V%[1]d" stroke="black"/></svg>
`,
				bottom,
				left,
				bars.String(),
				left+unit,
			),
			0o644,
		); err != nil {
			log.Fatal(err)
		}
	}
}
