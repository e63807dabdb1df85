package loop

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// WatchWrites flushes the device. The function that it returns reports whether anything has been written since.
func (d *Device) WatchWrites() (written func() bool, err error) {
	if err := d.file.Sync(); err != nil {
		return nil, err
	}
	before, idleBefore, err := d.countWrites()
	return func() bool {
		after, idleAfter, err := d.countWrites()
		return err != nil || !idleBefore || !idleAfter || after != before
	}, err
}

// countWrites returns a text that changes with each write or discard, and whether none is under way.
func (d *Device) countWrites() (count string, idle bool, err error) {
	read := func(path string) []string {
		text, failure := os.ReadFile(path)
		err = errors.Join(err, failure)
		return strings.Fields(string(text))
	}
	// A write is counted before it stops being in flight, so in this order none is missed.
	inFlight, stat := read("/sys/block/"+d.name()+"/inflight"), read("/sys/block/"+d.name()+"/stat")
	counting := read(queueFile(d.name(), "iostats"))
	const writes, sectorsWritten, sectorsDiscarded = 1, 6, 13
	if err != nil {
		return "", false, err
	} else if len(inFlight) <= writes || len(stat) <= sectorsDiscarded || len(counting) == 0 || counting[0] == "0" {
		return "", false, fmt.Errorf("the kernel does not count the writes to %s; see its queue/iostats", d.Path())
	}
	return stat[sectorsWritten] + " " + stat[sectorsDiscarded], inFlight[writes] == "0", nil
}
