package driver

import (
	"github.com/berth-storage/berth/internal/driver/image"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// poolMargin is left free by a growth that takes all that fits, for the pool's own metadata and for the records that
// the growth has to write.
const poolMargin = 8 * volume.MiB

// GrowthRange returns the sizes to which a volume of this kind and capacity can grow, if its pool has free bytes. A
// thin volume is held to that too, because a full pool gives it I/O errors, which are worse than a full volume.
func GrowthRange(kind volume.Spec, capacity, free int64) volume.GrowthRange {
	r := volume.GrowthRange{Most: Largest(SpaceNeeded(kind, capacity)+max(0, free-poolMargin), kind)}
	if pool.LayoutOf(kind) == pool.LayoutImage {
		r.Least = image.LeastGrowth(kind)
	}
	return r
}
