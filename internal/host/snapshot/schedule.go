package snapshot

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
)

// TakeScheduled takes a schedule's snapshots, and then deletes those that it no longer keeps.
func TakeScheduled(ctx context.Context, h *host.Host, s *store.Schedule, volumes []Named) error {
	name, err := FreeName(h, s.Name+"-", volumes)
	if err != nil {
		return err
	}
	request := node.SnapshotRequest{Name: name, Schedule: s.Name, Thin: s.Thin, MaxPause: s.MaxPause}
	if err := take(ctx, h, volumes, request); err != nil {
		return err
	}
	var failure error
	for _, v := range volumes {
		all, err := host.SnapshotsOfVolume(h.Store.Tx, v.ID)
		// The one just taken is always kept, even if the clock has been set back.
		older := slices.DeleteFunc(all, func(each *store.Snapshot) bool {
			return each.Schedule != s.Name || each.Name == name
		})
		for _, old := range older[:max(0, len(older)+1-s.Keep)] {
			err = host.Join(err, Delete(ctx, h, old, fmt.Sprintf("its schedule keeps only %d", s.Keep)))
		}
		failure = host.Join(failure, err)
	}
	return failure
}
