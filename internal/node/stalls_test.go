package node

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkThatStallsWritersInVainIsTriedLessAndLess(t *testing.T) {
	for stall, want := range map[time.Duration][]int{
		10 * time.Second:      {0, 1, 3, 7},
		40 * time.Millisecond: {0, 1, 2, 3, 4, 5, 6, 7, 8},
	} {
		synctest.Test(t, func(t *testing.T) {
			var s stalls
			var tried []int
			for minute := range 9 {
				if err := s.spare("clone", func(stalled *time.Duration) error {
					*stalled, tried = stall, append(tried, minute)
					return ErrPauseTooLong
				}); !errors.Is(err, ErrPauseTooLong) {
					t.Errorf("minute %d: got %v", minute, err)
				}
				time.Sleep(time.Minute)
			}
			if !slices.Equal(tried, want) {
				t.Errorf("with stalls of %s it was tried in the minutes %v, want %v", stall, tried, want)
			}
		})
	}
}
