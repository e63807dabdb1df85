package store

import (
	"testing"
	"time"
)

func TestAFailedBackupIsRetriedAndComesToBeLate(t *testing.T) {
	midnight := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	s := &Schedule{Every: 24 * time.Hour, Last: midnight, Problem: "no route", Backup: &BackupPlan{Since: midnight}}
	if next := s.Next(midnight); !next.Equal(midnight.Add(30 * time.Minute)) {
		t.Errorf("after a failure it is next due at %s", next)
	}
	if s.Problem = ""; !s.Next(midnight).Equal(midnight.Add(24 * time.Hour)) {
		t.Errorf("after a good run it is next due at %s", s.Next(midnight))
	}
	if s.Late(midnight.Add(35*time.Hour)) || !s.Late(midnight.Add(37*time.Hour)) {
		t.Error("a schedule that has never succeeded is not late from 36 hours on")
	}
	if s.Backup.Succeeded = midnight.Add(24 * time.Hour); s.Late(midnight.Add(37 * time.Hour)) {
		t.Error("it is late 13 hours after a good run")
	}
}
