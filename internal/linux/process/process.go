// Package process identifies a process by its PID and its start time, so that it cannot be confused with a later
// process that reuses the PID.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// An ID names one process of this boot. It may be stored.
type ID struct {
	PID int `json:"pid"`
	// Started is in clock ticks since the boot.
	Started uint64 `json:"started"`
}

var errEnded = errors.New("the process has ended")

// Find returns the ID and the program name of a running process.
func Find(pid int) (id ID, name string, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return ID{}, "", errEnded
	} else if err != nil {
		return ID{}, "", err
	}
	// The name is in parentheses, and may itself hold any character.
	text := string(stat)
	start, end := strings.Index(text, "("), strings.LastIndex(text, ")")
	const state, startTime = 0, 19 // These index the fields after the name.
	fields := strings.Fields(text[end+1:])
	if start < 0 || end < start || len(fields) <= startTime {
		return ID{}, "", fmt.Errorf("cannot understand /proc/%d/stat", pid)
	} else if fields[state] == "Z" {
		return ID{}, "", errEnded
	}
	id.PID = pid
	_, err = fmt.Sscan(fields[startTime], &id.Started)
	return id, text[start+1 : end], err
}

// Ended reports whether the process is known to have ended.
func (id ID) Ended() bool {
	now, _, err := Find(id.PID)
	return errors.Is(err, errEnded) || err == nil && now != id
}
