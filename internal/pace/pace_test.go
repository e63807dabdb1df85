package pace

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckWorkGivesUpItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		stuck := make(chan struct{})
		go Each(make([]int, slots+1), func(int) error {
			begun.Add(1)
			<-stuck
			return nil
		})
		defer close(stuck)
		for _, want := range []int64{slots, slots + 1} {
			synctest.Wait()
			if begun.Load() != want {
				t.Errorf("%d have begun, want %d", begun.Load(), want)
			}
			time.Sleep(slotTimeout)
		}
	})
}
