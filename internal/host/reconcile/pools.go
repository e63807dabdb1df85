package reconcile

import (
	"context"
	"slices"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/pool"
)

// PoolsAwaitDrives reports whether MountPools has anything to do.
func PoolsAwaitDrives(h *host.Host) bool {
	return slices.ContainsFunc(pool.All(h.Config), pool.Pool.AwaitsDrive)
}

// MountPools mounts the drives of the pools that have one, as a reboot makes necessary.
func MountPools(ctx context.Context, h *host.Host) error {
	ctx, cancel := context.WithTimeout(ctx, h.Config.DriverTimeout)
	defer cancel()
	return host.Each(pool.All(h.Config), func(p pool.Pool) error { return p.MountDrive(ctx) })
}

// FillPools grows the pools whose drives have been enlarged.
func FillPools(h *host.Host) error { return host.Each(pool.All(h.Config), pool.Pool.FillDrive) }
