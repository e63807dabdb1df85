package host

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file says what schedules mean for their volumes.

// ScheduleSubject names a schedule in a message.
func ScheduleSubject(s *store.Schedule) string {
	if s.Backup != nil {
		return "backup schedule " + s.Name
	}
	return "schedule " + s.Name
}

// SchedulesOf returns the schedules that have a volume.
func SchedulesOf(tx store.Tx, id volume.ID) ([]*store.Schedule, error) {
	all, err := tx.Schedules()
	return slices.DeleteFunc(all, func(s *store.Schedule) bool { return !slices.Contains(s.Volumes, id) }), err
}

// ScheduleProblems says, for each volume that does not get its scheduled snapshots or backups, why that is.
func ScheduleProblems(tx store.Tx) (map[volume.ID][]string, error) {
	all, err := tx.Schedules()
	problems := map[volume.ID][]string{}
	for _, s := range all {
		var problem string
		switch {
		case s.Problem != "":
			problem = fmt.Sprintf("the last run of its %s failed: %s", ScheduleSubject(s), s.Problem)
		case s.Late(time.Now()):
			problem = fmt.Sprintf("its %s is late; `berth backup schedule` says why", ScheduleSubject(s))
		default:
			continue
		}
		for _, id := range s.Volumes {
			problems[id] = append(problems[id], problem)
		}
	}
	return problems, err
}
