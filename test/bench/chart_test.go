package bench_test

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// The chart's measures, in pixels.
const (
	labelWidth  = 340
	targetWidth = 120 // A bar that just meets its target is this long.
	longestBar  = 4 * targetWidth
	titleHeight = 30
	rowHeight   = 22
)

// drawChart returns an SVG image with a bar for each row's cost.
func drawChart(rows []row) []byte {
	var svg bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	height := titleHeight + len(rows)*rowHeight + 4
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="880" height="%d" font-family="sans-serif" font-size="12">`,
		height)
	line(`<rect width="100%%" height="100%%" fill="white"/>`)
	line(`<text x="%d" y="18">Cost as a multiple of the target (the line); shorter is better</text>`, labelWidth)
	for i, r := range rows {
		const green, orange = "#2a7f62", "#c2572b"
		colour := green
		if r.missed() {
			colour = orange
		}
		label := html.EscapeString(strings.ReplaceAll(r.work, "`", ""))
		top, width := titleHeight+i*rowHeight, min(r.cost()*targetWidth, longestBar)
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, top+12, label)
		line(`<rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/>`, labelWidth, top, width, colour)
		line(`<text x="%.0f" y="%d">%.2f</text>`, labelWidth+max(width, targetWidth)+6, top+12, r.cost())
	}
	line(`<path d="M%d 24V%d" stroke="black"/></svg>`, labelWidth+targetWidth, height)
	return svg.Bytes()
}
