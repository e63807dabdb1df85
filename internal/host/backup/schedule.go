package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/snapshot"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// TakeScheduled makes a schedule's backup, and then removes those that it no longer keeps.
func TakeScheduled(ctx context.Context, h *host.Host, s *store.Schedule, volumes []snapshot.Named) error {
	r := Repository(h, s.Backup.Environment, s.Backup.Rate)
	// Restic removes nothing while another restic uses the repository, so this machine's schedules take turns.
	held, err := h.Store.Lock(ctx, store.NodeLock, "repository-"+volume.Digest(16, r.Environment.Location()))
	if err != nil {
		return err
	}
	defer held.Release()
	id, err := save(ctx, h, r, volumes, snapshot.Options{Thin: s.Thin, MaxPause: s.MaxPause}, s)
	if err != nil {
		return err
	}
	all, err := List(ctx, r)
	old := surplus(all, s, id)
	if len(old) > 0 {
		err = r.Forget(ctx, old)
	}
	if err != nil {
		return fmt.Errorf("its backup was made, but older ones were not removed: %w", err)
	}
	for _, id := range old {
		h.Report.Changed("backup "+shortID(id), "deleted")
	}
	return nil
}

// surplus returns the ids of those of a schedule's own backups that it does not keep. Each volume keeps its newest, so
// the last backups of one that has been deleted stay for good. The backup just made always stays, even if the clock
// has been set back.
func surplus(all []Backup, s *store.Schedule, justMade string) (ids []string) {
	i := slices.IndexFunc(all, func(b Backup) bool { return strings.HasPrefix(b.fullID, justMade) })
	if i < 0 {
		return nil // The list cannot be trusted.
	}
	// A copy of a machine has the same schedule, under another host name.
	isOthers := func(b Backup) bool { return b.Schedule != s.ID || b.Host != all[i].Host || len(b.volumeIDs) == 0 }
	own := slices.DeleteFunc(slices.Concat(all[:i], all[i+1:], all[i:i+1]), isOthers)
	newer := map[string]int{}
	for _, b := range slices.Backward(own) {
		needed := false
		for _, id := range b.volumeIDs {
			needed = needed || newer[id] < s.Keep
			newer[id]++
		}
		if !needed {
			ids = append(ids, b.fullID)
		}
	}
	return ids
}
