package bench_test

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/testenv"
)

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// elapsed returns how many milliseconds f takes by the clock.
func elapsed(f func()) float64 {
	start := time.Now()
	f()
	return milliseconds(time.Since(start))
}

// childrenCPU returns the processor time of all the commands that the benchmarks have run to their end.
func childrenCPU(b *testing.B) time.Duration {
	var usage unix.Rusage
	testenv.Must(b, unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// compare returns the medians of two measurements. They take turns, so that other work on the machine disturbs
// both alike.
func compare(rounds int, measureBaseline, measureBerth func() float64) (baseline, berth float64) {
	var baselines, berths []float64
	for range rounds {
		baselines = append(baselines, measureBaseline())
		berths = append(berths, measureBerth())
	}
	return median(baselines), median(berths)
}
