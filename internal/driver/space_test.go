package driver

import (
	"testing"

	"github.com/berth-storage/berth/internal/volume"
)

func TestLargestFitsAndNoMoreDoes(t *testing.T) {
	const mib = volume.MiB
	kinds := []volume.Spec{{}, {FSType: "xfs"}, {FSType: "btrfs"}, {Options: map[string]string{"layout": "quota"}}}
	for _, kind := range kinds {
		for _, free := range []int64{0, 5 * mib, 124 * mib, 500 * mib, 5300 * mib, 70 * volume.GiB} {
			got := Largest(free, kind)
			fits, oneMoreFits := got == 0 || SpaceNeeded(kind, got) <= free, SpaceNeeded(kind, got+mib) <= free
			if !fits || oneMoreFits || got >= free && got > 0 {
				t.Errorf("%+v with %d free: %d, which needs %d", kind, free, got, SpaceNeeded(kind, got))
			}
		}
	}
}
