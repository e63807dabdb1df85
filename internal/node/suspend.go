package node

import (
	"context"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Suspend unmounts a volume for a shutdown. Its uses stay on record and wanted, so nothing is deleted, and their
// owners bring them up again as after any reboot.
func (m *Manager) Suspend(ctx context.Context, id volume.ID) error {
	return m.ifKnown(ctx, id, func(j *job) error {
		for _, u := range j.Uses {
			if u.Publish.Progress == store.NotDone {
				continue
			}
			if err := j.unpublish(ctx, u); err != nil {
				return err
			}
		}
		return j.unstage(ctx)
	})
}
