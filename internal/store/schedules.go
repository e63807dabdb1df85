package store

import (
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// A Schedule takes snapshots of some volumes together, again and again. No volume is in two schedules of one name.
type Schedule struct {
	ID string `json:"id"`
	// Name starts the names of its snapshots, and marks them as its own.
	Name    string        `json:"name"`
	Volumes []volume.ID   `json:"volumes"`
	Every   time.Duration `json:"every"`
	// Keep is how many snapshots of each volume it keeps.
	Keep     int           `json:"keep"`
	Thin     bool          `json:"thin,omitempty"`
	MaxPause time.Duration `json:"maxPause"`
	// Last is when it last ran, and Problem says why that run failed.
	Last    time.Time `json:"last,omitzero"`
	Problem string    `json:"problem,omitempty"`
}

// Next returns when the schedule is due. Runs fall on whole multiples of Every, so that they do not drift, and so that
// a `berth sync` from cron never comes a moment too early.
func (s *Schedule) Next(now time.Time) time.Time {
	if clockWentBack := s.Last.Sub(now) > s.Every; clockWentBack {
		return now
	}
	return s.Last.Truncate(s.Every).Add(s.Every)
}

// Schedules reads all schedules.
func (t Tx) Schedules() ([]*Schedule, error) {
	return documents[Schedule](t, "SELECT record FROM schedules ORDER BY id")
}

// Schedule reads one schedule.
func (t Tx) Schedule(id string) (*Schedule, error) {
	return document[Schedule](t, "schedule "+id, "SELECT record FROM schedules WHERE id = ?", id)
}

// PutSchedule writes a schedule, or removes it if it has no volume left.
func (t Tx) PutSchedule(s *Schedule) error {
	if len(s.Volumes) == 0 {
		return t.exec("DELETE FROM schedules WHERE id = ?", s.ID)
	}
	return put(t, "REPLACE INTO schedules (record, id) VALUES (?, ?)", s, s.ID)
}
