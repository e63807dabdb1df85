package boot

import (
	"context"
	"fmt"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/tool"
	"github.com/berth-storage/berth/internal/pool"
)

// OrderShutdown tells systemd to unmount the root, the pools and the fixed paths only after Unmount has run. Otherwise
// that order rests on local-fs.target, which leaves out a disk with the option nofail, and which is stopped for good
// once somebody stops one of its mounts.
//
// It names only what is mounted now. That is before any ordinary service has started, so none of it waits for such a
// service, and the order cannot have a cycle.
func OrderShutdown(ctx context.Context, h *host.Host) error {
	paths := []string{h.Config.Root}
	for _, p := range pool.All(h.Config) {
		if p.Marked() && p.Check() == nil {
			paths = append(paths, p.Path)
		}
	}
	mounts, err := host.FixedMounts(h.Store.Tx)
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if m.Present() {
			paths = append(paths, m.Path)
		}
	}
	args := []string{"start", "--no-block", "--"}
	for _, path := range paths {
		if path, err = config.Resolve(path); err != nil {
			return err
		}
		mountPoint, _, err := filesystem.Holding(path)
		if err != nil {
			return err
		}
		args = append(args, "berth-needs@"+unit.UnitNamePathEscape(mountPoint)+".service")
	}
	if _, err := tool.Run(ctx, "systemctl", args...); err != nil {
		return fmt.Errorf("cannot order the shutdown: %w", err)
	}
	return nil
}
