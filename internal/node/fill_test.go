package node

import (
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// write has a meter watch a volume of 1 TiB, to which bytes are written in each tick, and returns the rate in MiB.
func write(m *meter, ticks int, tick time.Duration, bytes int64) (rate int64) {
	for range ticks {
		used := m.usage.UsedBytes + bytes
		rate = m.add(m.at.Add(tick), Usage{UsedBytes: used, FreeBytes: 1<<40 - used}, 1<<40).Bytes.Rate
	}
	return rate / volume.MiB
}

func TestAMeterTellsASteadyWriterFromABurst(t *testing.T) {
	const tick = 20 * time.Millisecond
	m := &meter{at: time.Now()}
	if rate := write(m, 1, tick, 20*volume.MiB); rate > 20 {
		t.Errorf("one burst of 20 MiB counts as %d MiB/s", rate)
	}
	if rate := write(m, 200, tick, 2*volume.MiB); rate < 95 || rate > 100 {
		t.Errorf("100 MiB/s count as %d", rate)
	}
	if rate := write(m, 1, 10*time.Second, 0); rate != 0 {
		t.Errorf("after a pause the rate is %d MiB/s", rate)
	}
	if rate := write(m, 1, tick, -100*volume.MiB); rate != 0 {
		t.Errorf("after a deletion the rate is %d MiB/s", rate)
	}
}

func TestAVolumeIsMeasuredTheMoreOftenTheLessRoomItHas(t *testing.T) {
	for _, c := range []struct {
		m    meter
		want time.Duration
	}{
		{meter{usage: Usage{FreeBytes: 1 << 60}}, longestPause},
		{meter{usage: Usage{FreeBytes: 8 * volume.GiB}}, time.Second},
		{meter{usage: Usage{FreeBytes: 1 << 60, Inodes: 500_000, UsedInodes: 100_000}}, time.Second / 2},
		{meter{usage: Usage{FreeBytes: volume.MiB}}, idlePause},
		{meter{usage: Usage{FreeBytes: volume.MiB}, bytes: 1e7}, busyPause},
	} {
		if got := c.m.pause(); got != c.want {
			t.Errorf("the pause after %+v is %s, want %s", c.m, got, c.want)
		}
	}
}
