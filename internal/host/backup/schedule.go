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
	if err := r.Open(ctx); err != nil {
		return err
	}
	id, err := save(ctx, h, r, volumes, snapshot.Options{Thin: s.Thin, MaxPause: s.MaxPause}, scheduleTag+s.ID)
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
	own := slices.DeleteFunc(slices.Clone(all), func(b Backup) bool { return b.Schedule != s.ID })
	if i := slices.IndexFunc(own, func(b Backup) bool { return strings.HasPrefix(b.fullID, justMade) }); i >= 0 {
		own = slices.Concat(own[:i], own[i+1:], own[i:i+1])
	} else {
		return nil // The list cannot be trusted.
	}
	newer := map[string]int{}
	for _, b := range slices.Backward(own) {
		needed := false
		for _, name := range b.Volumes {
			needed = needed || newer[name] < s.Keep
			newer[name]++
		}
		if !needed {
			ids = append(ids, b.fullID)
		}
	}
	return ids
}
