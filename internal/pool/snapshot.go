package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/volume"
)

// snapshotPrefix starts the names of a snapshot's files. No volume's id can have it.
const snapshotPrefix = "@"

// A SnapshotEntry names the files of one snapshot in one pool. They need not exist.
type SnapshotEntry struct {
	Pool Pool
	ID   volume.SnapshotID
}

func (e SnapshotEntry) path(suffix string) string {
	return filepath.Join(e.Pool.Path, snapshotPrefix+string(e.ID)+suffix)
}

// Data is the path of the snapshot's image or directory, which gets this name only when it is complete.
func (e SnapshotEntry) Data() string { return e.path(".data") }

// Draft is the path that the data has while the snapshot is being taken.
func (e SnapshotEntry) Draft() string { return e.path(".part") }

// RecordPath is the path of the snapshot's record. It is written last and removed first.
func (e SnapshotEntry) RecordPath() string { return e.path(".json") }

// storedSnapshot is the format of a snapshot's record.
type storedSnapshot struct {
	Version      int               `json:"version"`
	ID           volume.SnapshotID `json:"id"`
	Name         string            `json:"name"`
	Taken        time.Time         `json:"taken"`
	Capacity     int64             `json:"capacity"`
	Thin         bool              `json:"thin,omitempty"`
	Group        string            `json:"group,omitempty"`
	Schedule     string            `json:"schedule,omitempty"`
	TemporaryFor volume.ID         `json:"cloneFor,omitempty"`
	Origin       string            `json:"origin,omitempty"`
	Of           storedSpec        `json:"of"`
}

// WriteRecord writes the snapshot's record, atomically and durably.
func (e SnapshotEntry) WriteRecord(s *volume.Snapshot) error {
	data, err := json.MarshalIndent(storedSnapshot{
		versionFor(s.Of), s.ID, s.Name, s.Taken, s.Capacity, s.Thin, s.Group, s.Schedule, s.TemporaryFor, s.Origin,
		storeSpec(s.Of),
	}, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(e.RecordPath(), append(data, '\n'), 0o600)
}

// ReadRecord reads the snapshot's record. It refuses one of an unknown version.
func (e SnapshotEntry) ReadRecord() (*volume.Snapshot, error) {
	var s storedSnapshot
	if err := readVersioned(e.RecordPath(), encryptedVersion, &s); err != nil {
		return nil, err
	}
	if s.ID != e.ID || !e.ID.Valid() {
		return nil, fmt.Errorf("%s is the record of snapshot %q; give its files that name again", e.RecordPath(), s.ID)
	}
	return &volume.Snapshot{
		ID: s.ID, Name: s.Name, Taken: s.Taken, Capacity: s.Capacity, Thin: s.Thin, Group: s.Group,
		Schedule: s.Schedule, TemporaryFor: s.TemporaryFor, Origin: s.Origin, Of: s.Of.load(), Pool: e.Pool.Name,
	}, nil
}

// Snapshots reads the records of the pool's snapshots. It goes on past a record that it cannot read, and the error
// names each of those.
func (p Pool) Snapshots() (found []*volume.Snapshot, err error) {
	files, err := p.list()
	for _, file := range files {
		name, isSnapshot := strings.CutPrefix(file.Name(), snapshotPrefix)
		id, isRecord := strings.CutSuffix(name, ".json")
		if !isSnapshot || !isRecord {
			continue
		}
		if s, readErr := (SnapshotEntry{p, volume.SnapshotID(id)}).ReadRecord(); readErr == nil {
			found = append(found, s)
		} else if justDeleted := errors.Is(readErr, fs.ErrNotExist); !justDeleted {
			err = errors.Join(err, readErr)
		}
	}
	return found, err
}

// list returns the files in the pool's directory.
func (p Pool) list() ([]fs.DirEntry, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(p.Path)
	if errors.Is(err, fs.ErrNotExist) { // The default pool's directory may not have been made yet.
		return nil, nil
	} else if err != nil {
		return nil, volume.Errorf(ErrUnlisted, "pool %s: %w", p.Name, err)
	}
	return files, nil
}
