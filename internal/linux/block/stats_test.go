package block

import (
	"testing"
	"time"
)

func TestStatsSinceAnEarlierReading(t *testing.T) {
	earlier, errEarlier := parseStats("  10 1   80 4294967290  5 0  40 20 0 100 0 0 0 0 0 0 0")
	now, errNow := parseStats("  13 1  104 4 25 9 200 50 1 130 0 0 0 0 0 0 0")
	want := Stats{
		Reads:  Traffic{3, 24 * 512, 10 * time.Millisecond}, // The kernel's time has wrapped.
		Writes: Traffic{20, 160 * 512, 30 * time.Millisecond},
		Busy:   30 * time.Millisecond,
	}
	if got := now.Since(earlier); got != want || errEarlier != nil || errNow != nil {
		t.Errorf("got %+v (%v, %v), want %+v", got, errEarlier, errNow, want)
	}
	if _, err := parseStats(""); err == nil {
		t.Error("a device that has gone has statistics")
	}
}
