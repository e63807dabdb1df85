package schedule

import (
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/restic"
	"github.com/berth-storage/berth/internal/store"
)

// A View describes a schedule for a listing.
type View struct {
	Name    string    `json:"name"`
	Volumes []string  `json:"volumes"`
	Every   string    `json:"every"`
	Keep    int       `json:"keep"`
	Thin    bool      `json:"thin,omitempty"`
	Last    time.Time `json:"last,omitzero"`
	Next    time.Time `json:"next"`
	Waiting string    `json:"waiting,omitempty"`
	// Only a schedule of backups has these.
	Repository string    `json:"repository,omitempty"`
	Succeeded  time.Time `json:"succeeded,omitzero"`
}

// List describes all schedules of a kind that still have a volume.
func List(h *host.Host, kind store.ScheduleKind) (views []View, err error) {
	schedules, err := h.Store.Schedules()
	for _, s := range schedules {
		volumes, _, err := volumesOf(h.Store.Tx, s)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		view := View{
			Name: s.Name, Every: FormatInterval(s.Every), Keep: s.Keep, Thin: s.Thin, Last: s.Last, Next: s.Next(now),
		}
		for _, v := range volumes {
			view.Volumes = append(view.Volumes, host.QualifiedName(v.Claim))
		}
		slices.Sort(view.Volumes)
		switch {
		case s.Problem != "":
			view.Waiting = "its last run failed: " + s.Problem
		case h.Store.Locked(store.NodeLock, Lock(s.ID)) && s.Backup != nil:
			view.Waiting = "it is running; `berth volume inspect` shows how far it is"
		case view.Next.Before(now) && !h.Store.Locked(store.NodeLock, store.ServeName):
			view.Waiting = "it is due, and waits for `berth serve` or `berth sync`"
		}
		if s.Backup != nil {
			view.Repository, view.Succeeded = restic.Environment(s.Backup.Environment).Location(), s.Backup.Succeeded
		}
		if len(volumes) > 0 && s.Kind() == kind {
			views = append(views, view)
		}
	}
	return views, err
}
