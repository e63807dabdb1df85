package bounded

import (
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

func TestLargestFitsAndNoMoreDoes(t *testing.T) {
	for _, fsType := range []filesystem.Type{filesystem.Ext4, filesystem.XFS, filesystem.Btrfs} {
		needs := func(size int64) int64 { return imageSize(fsType, capacityFor(fsType, size)) }
		for _, free := range []int64{0, 5 * mib, 124 * mib, 500 * mib, 5300 * mib, 70 * volume.GiB} {
			if got := Largest(
				free,
				volume.Spec{FSType: string(fsType)},
			); got > 0 && needs(got) > free ||
				needs(got+mib) <= free {
				t.Errorf("%s with %d free: %d, which needs %d", fsType, free, got, needs(got))
			}
		}
	}
}
