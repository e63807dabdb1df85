package driver

import (
	"context"
	"sort"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/image"
	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/driver/quota"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file answers questions about volumes in pools, so that callers need not know which driver keeps them.

// Largest returns the size of the largest volume of this kind that fits in free bytes of a pool. The result is in
// bytes, and is a whole number of MiB.
func Largest(free int64, kind volume.Spec) int64 {
	return volume.MiB * int64(sort.Search(int(free/volume.MiB), func(below int) bool {
		return SpaceNeeded(kind, int64(below+1)*volume.MiB) > free
	}))
}

// SpaceNeeded returns how much of its pool a new volume of this kind and size takes, unless it is thin.
func SpaceNeeded(kind volume.Spec, size int64) int64 {
	if pool.LayoutOf(kind) == pool.LayoutQuota {
		return quota.SpaceNeeded(size)
	}
	return image.SpaceNeeded(kind, size)
}

// IsThin reports whether a volume of this kind takes space from its pool only as it is written.
func IsThin(kind volume.Spec) bool {
	thin, _ := pooled.IsThin(kind) // The driver refuses a bad value when it is asked for the volume.
	return thin
}

// LeastCapacity returns a capacity that a volume in a pool has even if a growth of it was interrupted.
func LeastCapacity(r pool.Record) int64 { return image.LeastCapacity(r) }

// PlanFound returns the plan of a volume that was found in a pool. It goes by the volume's layout alone, since the
// pool may have another name by now, and a Flex driver may have taken the name under which the volume was made.
func (r *Registry) PlanFound(ctx context.Context, found pool.Found) (volume.Plan, error) {
	spec := found.Spec
	spec.Driver, spec.Options = volume.Bounded, map[string]string{"layout": string(pool.LayoutOf(spec))}
	return r.Plan(ctx, spec)
}

// UsesPool reports whether a spec's driver keeps its volumes in the node's pools.
func (r *Registry) UsesPool(spec volume.Spec) bool { return r.Resolve(spec.Driver) == volume.Bounded }

// FormatPool makes a pool's filesystem on a drive, if that is provably blank or [AllowFormat] has allowed it.
func FormatPool(ctx context.Context, cfg *config.Config, path string, usedBefore bool) error {
	return device.NewFormatter(cfg.Root).FormatPool(ctx, path, usedBefore)
}

// OptionKeys lists the options that a persistent volume in a pool may have.
func OptionKeys() []string { return pooled.Keys }

// KindOfContents returns "directory" or "raw" for such a volume in a pool, and otherwise the type of its filesystem.
func KindOfContents(spec volume.Spec) string {
	switch {
	case pool.LayoutOf(spec) == pool.LayoutQuota:
		return "directory"
	case spec.Block:
		return "raw"
	}
	return string(pooled.FSTypeOf(spec))
}

// ExplainFull turns the kernel's word for a full pool into volume.ErrNoSpace. It returns any other error as it is.
func ExplainFull(p pool.Pool, err error) error { return pooled.ExplainFull(p, err) }
