package bench_test

import "fmt"

// A target bounds the ratio of Berth's figure to the baseline's. A figure that is only published has the zero value.
type target struct {
	ratio     float64
	isMinimum bool
}

func atMost(ratio float64) target  { return target{ratio: ratio} }
func atLeast(ratio float64) target { return target{ratio: ratio, isMinimum: true} }

// A row is one result.
type row struct {
	work     string // This says what was measured.
	berth    float64
	unit     string
	against  string // This says what the baseline is.
	baseline float64
	target   target
}

// rows has the results so far. They are printed when all benchmarks have ended.
var rows []row

func report(r row) { rows = append(rows, r) }

func (r row) ratio() float64 { return r.berth / r.baseline }

// cost is 1 at the target, and less where Berth does better.
func (r row) cost() float64 {
	if r.target.isMinimum {
		return r.target.ratio / r.ratio()
	}
	return r.ratio() / r.target.ratio
}

func (r row) missed() bool { return r.target != target{} && r.cost() > 1 }

// printTable prints the results as Markdown.
func printTable(rows []row) {
	fmt.Println("| Work | Berth | Baseline | Ratio | Target |\n|---|---|---|---|---|")
	for _, r := range rows {
		bound := fmt.Sprintf("≤ %.2f", r.target.ratio)
		if r.target.isMinimum {
			bound = fmt.Sprintf("≥ %.2f", r.target.ratio)
		} else if r.target == (target{}) {
			bound = "none"
		}
		if r.missed() {
			bound += ", **missed**"
		}
		fmt.Printf("| %s | %s %s | %s: %s | %.2f | %s |\n",
			r.work, figure(r.berth), r.unit, figure(r.baseline), r.against, r.ratio(), bound)
	}
}

// figure gives a number four significant digits, or more rather than an exponent.
func figure(number float64) string {
	if number >= 1000 {
		return fmt.Sprintf("%.0f", number)
	}
	return fmt.Sprintf("%.4g", number)
}
