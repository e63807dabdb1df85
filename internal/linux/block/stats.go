package block

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Stats count the I/O that a device has completed.
type Stats struct {
	Reads  Traffic `json:"reads"`
	Writes Traffic `json:"writes"`
	// Busy is the time during which at least one operation was under way.
	Busy time.Duration `json:"busy"`
}

// Traffic counts the operations of one direction.
type Traffic struct {
	Operations int64 `json:"operations"`
	Bytes      int64 `json:"bytes"`
	// Time is the sum of their durations.
	Time time.Duration `json:"time"`
}

// ReadStats returns the counts of the device with the given number. The kernel does not reset those when a loop device
// gets another file.
func ReadStats(number uint64) (Stats, error) { return parseStats(attribute(sysDir(number), "stat")) }

func parseStats(line string) (Stats, error) {
	const reads, writes, busy, sector = 0, 4, 9, 512
	var counts []int64
	for field := range strings.FieldsSeq(line) {
		count, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return Stats{}, err
		}
		counts = append(counts, count)
	}
	if len(counts) <= busy {
		return Stats{}, fmt.Errorf("%q is not the statistics of a block device", line)
	}
	traffic := func(first int) Traffic { // The second count is of merged operations.
		return Traffic{counts[first], counts[first+2] * sector, time.Duration(counts[first+3]) * time.Millisecond}
	}
	return Stats{traffic(reads), traffic(writes), time.Duration(counts[busy]) * time.Millisecond}, nil
}

// Since returns what has been counted after an earlier reading.
func (s Stats) Since(earlier Stats) Stats {
	return Stats{s.Reads.since(earlier.Reads), s.Writes.since(earlier.Writes), timeSince(s.Busy, earlier.Busy)}
}

func (t Traffic) since(earlier Traffic) Traffic {
	return Traffic{t.Operations - earlier.Operations, t.Bytes - earlier.Bytes, timeSince(t.Time, earlier.Time)}
}

// timeSince subtracts two of the kernel's times, which are milliseconds that wrap at 32 bits.
func timeSince(now, earlier time.Duration) time.Duration {
	return time.Duration(uint32(now.Milliseconds()-earlier.Milliseconds())) * time.Millisecond
}
