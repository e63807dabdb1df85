package node

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/volume"
)

func TestVolumesThatCannotBePausedNeedAnInstantInCommon(t *testing.T) {
	watch := func(written bool) func() (func() bool, error) {
		return func() (func() bool, error) { return func() bool { return written }, nil }
	}
	var (
		unused      = volume.Capture{}
		subvolume   = volume.Capture{Unpaused: true, Atomic: true}
		busyReflink = volume.Capture{Unpaused: true, Atomic: true, Watch: watch(true)}
		idleReflink = volume.Capture{Unpaused: true, Atomic: true, Watch: watch(false)}
		busyCopy    = volume.Capture{Unpaused: true, Watch: watch(true)}
		idleCopy    = volume.Capture{Unpaused: true, Watch: watch(false)}
	)
	for name, c := range map[string]struct {
		captures []volume.Capture
		works    bool
	}{
		"one busy reflink":                  {[]volume.Capture{busyReflink, unused}, true},
		"one busy copy":                     {[]volume.Capture{busyCopy}, false},
		"a busy reflink and an idle copy":   {[]volume.Capture{idleCopy, busyReflink}, true},
		"two busy reflinks":                 {[]volume.Capture{busyReflink, busyReflink}, false},
		"a subvolume and an idle reflink":   {[]volume.Capture{idleReflink, subvolume}, true},
		"a subvolume and a busy reflink":    {[]volume.Capture{busyReflink, subvolume}, false},
		"two subvolumes that are both used": {[]volume.Capture{subvolume, subvolume}, false},
	} {
		var parts instant
		for _, capture := range c.captures {
			capture.Take = func(context.Context) error { return nil }
			parts = append(parts, part{Capture: &capture})
		}
		_, _, err := parts.take(t.Context(), freeze.Freezer{}, time.Second)
		if c.works && err != nil || !c.works && !errors.Is(err, volume.ErrInUse) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
