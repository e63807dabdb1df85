package node

import (
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file measures how full a mounted volume is and how fast it fills, and works out when to measure it again.

const (
	// These are the rates, each second, of the fastest writer that a volume is watched for.
	fastestBytes  = 2 * volume.GiB
	fastestInodes = 200_000

	// A volume is measured at most this often while it is written, and at most this often while it is not.
	busyPause = 20 * time.Millisecond
	idlePause = 50 * time.Millisecond
	// longestPause is the time between two measurements of a volume that has much room.
	longestPause = 10 * time.Second

	// rateMemory is roughly the time over which a rate is averaged, so that one burst does not pass for a fast writer.
	rateMemory = time.Second
)

// A meter turns a series of measurements of one volume into rates.
type meter struct {
	at            time.Time
	usage         Usage
	bytes, inodes float64 // These are the rates.
}

// add takes in a measurement, and returns the volume's fill.
func (m *meter) add(now time.Time, u Usage, capacity int64) volume.Fill {
	if elapsed := now.Sub(m.at).Seconds(); !m.at.IsZero() && elapsed > 0 {
		kept := math.Exp(-elapsed / rateMemory.Seconds())
		average := func(rate float64, used, fastest int64) float64 {
			return min(max(0, kept*rate+(1-kept)*float64(used)/elapsed), float64(fastest))
		}
		m.bytes = average(m.bytes, u.UsedBytes-m.usage.UsedBytes, fastestBytes)
		m.inodes = average(m.inodes, u.UsedInodes-m.usage.UsedInodes, fastestInodes)
	}
	m.at, m.usage = now, u
	return volume.Fill{
		Capacity: capacity,
		Bytes:    volume.Supply{Total: u.Bytes, Free: u.FreeBytes, Rate: int64(m.bytes)},
		Inodes:   volume.Supply{Total: u.Inodes, Free: u.Inodes - u.UsedInodes, Rate: int64(m.inodes)},
	}
}

// pause returns how long the volume can be left alone. If the fastest writer started now, it would use up only a
// quarter of what is free in that time.
func (m *meter) pause() time.Duration {
	seconds := float64(m.usage.FreeBytes) / float64(fastestBytes)
	if m.usage.Inodes > 0 {
		seconds = min(seconds, float64(m.usage.Inodes-m.usage.UsedInodes)/fastestInodes)
	}
	shortest := idlePause
	if m.bytes >= float64(volume.MiB) || m.inodes >= 100 {
		shortest = busyPause
	}
	return max(shortest, time.Duration(min(seconds/4, longestPause.Seconds())*float64(time.Second)))
}

// CanFill reports whether a volume is mounted writable, according to its record. No other is worth measuring.
func CanFill(v *store.Volume) bool {
	return v.Stage.Progress == store.Done && !v.Spec.ReadOnly && !v.DriverState.StagedReadOnly
}

// stagedUsage measures a volume in a pool where it is staged. It fails if the volume is not mounted there.
func (in *Inspector) stagedUsage(v *store.Volume) (Usage, error) {
	path := in.StagePath(v.Spec)
	// Without a mount, the figures would be those of the filesystem that holds the root.
	if mounted, err := mount.Is(path); err != nil {
		return Usage{}, err
	} else if !mounted {
		return Usage{}, fmt.Errorf("%s is not mounted", path)
	}
	if !v.Plan.Stats {
		if u := in.examine(v, nil).Usage; u != nil {
			return *u, nil
		}
		return Usage{}, fmt.Errorf("driver %s cannot measure %s", v.Plan.Driver, path)
	}
	st, err := mount.Statfs(path, statsTimeout)
	u := usageOf(st)
	if v.DriverState.Device == "" { // The inodes are the pool's, so growing the volume would add none.
		u.Inodes, u.UsedInodes = 0, 0
	} else if st.Type == unix.BTRFS_SUPER_MAGIC {
		unwritten := min(filesystem.Unwritten(path), u.FreeBytes)
		u.UsedBytes, u.FreeBytes = u.UsedBytes+unwritten, u.FreeBytes-unwritten
	}
	return u, err
}

// GrowthRange returns the sizes to which a volume in a pool can grow just now.
func (in *Inspector) GrowthRange(v *store.Volume) (volume.GrowthRange, error) {
	p, err := pool.Find(in.config, v.DriverState.Pool)
	if err != nil {
		return volume.GrowthRange{}, err
	}
	space, err := p.Space()
	return driver.GrowthRange(v.Spec, v.DriverState.Capacity, space.Free), err
}
