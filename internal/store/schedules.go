package store

import (
	"cmp"
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// A Schedule takes snapshots or backups of some volumes together, again and again. No volume is in two schedules of one
// name and one kind.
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
	// Backup is set if it takes backups.
	Backup *BackupPlan `json:"backup,omitempty"`
}

// A BackupPlan is what only a schedule of backups has.
type BackupPlan struct {
	// Environment has restic's variables, credentials included.
	Environment map[string]string `json:"environment"`
	// Rate is how many bytes may be sent each second, or 0 for any number.
	Rate int64 `json:"rate,omitempty"`
	// Since is when the schedule was set, and Succeeded is when its last good run began.
	Since     time.Time `json:"since"`
	Succeeded time.Time `json:"succeeded,omitzero"`
}

// A ScheduleKind says what a schedule takes.
type ScheduleKind string

// The kinds, as their commands are called.
const (
	SnapshotSchedule ScheduleKind = "snapshot"
	BackupSchedule   ScheduleKind = "backup"
)

// Kind says what the schedule takes.
func (s *Schedule) Kind() ScheduleKind {
	if s.Backup != nil {
		return BackupSchedule
	}
	return SnapshotSchedule
}

// retryBackupAfter is how soon a backup that has failed is tried again, unless its next time comes sooner.
const retryBackupAfter = 30 * time.Minute

// Late reports whether a schedule of backups has had no good run for one and a half times its interval.
func (s *Schedule) Late(now time.Time) bool {
	return s.Backup != nil && now.Sub(cmp.Or(s.Backup.Succeeded, s.Backup.Since)) > s.Every+s.Every/2
}

// Next returns when the schedule is due. Runs fall on whole multiples of Every, so that they do not drift, and so that
// a `berth sync` from cron never comes a moment too early.
func (s *Schedule) Next(now time.Time) time.Time {
	if clockWentBack := s.Last.Sub(now) > s.Every; clockWentBack {
		return now
	}
	next := s.Last.Truncate(s.Every).Add(s.Every)
	if retry := s.Last.Add(retryBackupAfter); s.Backup != nil && s.Problem != "" && retry.Before(next) {
		return retry
	}
	return next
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
