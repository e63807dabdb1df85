// Package restic runs the restic program, which keeps Berth's backups. It works with restic 0.14 and later.
package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// A Repository is one that restic has made, or is to make.
type Repository struct {
	Environment Environment
	// CacheDir is restic's cache, unless the environment names another.
	CacheDir string
	// Rate is how many bytes may go to or come from the repository each second, or 0 for any number.
	Rate int64
	// Note, if set, is told why restic has to try again.
	Note func(message string)
}

// These are restic's exit statuses.
const (
	someFilesUnread = 3
	noRepository    = 10 // This came with 0.17.
)

// Open makes sure that the repository can be used, and removes the locks that dead processes have left in it.
func (r Repository) Open(ctx context.Context) error {
	return r.run(ctx, call{args: []string{"unlock"}})
}

// OpenOrCreate is Open, except that it makes the repository if there is none.
func (r Repository) OpenOrCreate(ctx context.Context) (created bool, err error) {
	// This order is needed because restic keeps trying to open a bucket that does not exist. Init changes nothing where
	// there is a repository already.
	errInit := r.run(ctx, call{args: []string{"init"}})
	if errInit == nil {
		return true, nil
	}
	if err := r.Open(ctx); tool.ExitCode(err) != noRepository {
		return false, err
	}
	return false, errInit
}

// isAtLeast reports whether restic's version is at least 0.minor.
func (r Repository) isAtLeast(ctx context.Context, minor int) bool {
	var said strings.Builder
	var itsMajor, itsMinor int
	_ = r.run(ctx, call{args: []string{"version"}, output: &said}) // The next call reports a failure.
	_, _ = fmt.Sscanf(said.String(), "restic %d.%d", &itsMajor, &itsMinor)
	return itsMajor > 0 || itsMinor >= minor
}

// A Snapshot is restic's word for one backup.
type Snapshot struct {
	ID       string    `json:"id"`
	Time     time.Time `json:"time"`
	Hostname string    `json:"hostname"`
	Tags     []string  `json:"tags"`
}

// Snapshots lists those that have a tag, the oldest first.
func (r Repository) Snapshots(ctx context.Context, tag string) (found []Snapshot, err error) {
	var list bytes.Buffer
	args := []string{"snapshots", "--json", "--no-lock", "--tag", tag}
	if err := r.run(ctx, call{args: args, output: &list}); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(list.Bytes(), &found); err != nil {
		return nil, fmt.Errorf("restic's list of snapshots cannot be read: %w", err)
	}
	slices.SortStableFunc(found, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return found, nil
}

// Progress is told how many bytes are done.
type Progress func(done, total int64)

// A status is one line of what restic prints with --json.
type status struct {
	Type       string `json:"message_type"`
	Total      int64  `json:"total_bytes"`
	Done       int64  `json:"bytes_done"`
	Restored   int64  `json:"bytes_restored"`
	SnapshotID string `json:"snapshot_id"`
}

// follow returns a writer that passes restic's progress on, and stores the id of a snapshot that it has saved.
func follow(progress Progress, id *string) io.Writer {
	return &lineWriter{each: func(line string) {
		var s status
		_ = json.Unmarshal([]byte(line), &s) // An older restic prints text, which has no type.
		if s.Type == "status" {
			progress(s.Done+s.Restored, s.Total)
		} else if s.SnapshotID != "" {
			*id = s.SnapshotID
		}
	}}
}

// A Backup says what is to be saved.
type Backup struct {
	// Names are those of some entries of Dir. The snapshot has them at its top.
	Dir   string
	Names []string
	Host  string
	Tags  []string
}

// Save makes one snapshot, and returns its id. It keeps no snapshot that lacks some of the files.
func (r Repository) Save(ctx context.Context, b Backup, progress Progress) (id string, err error) {
	args := slices.Concat([]string{"backup", "--json", "--host", b.Host, "--tag", strings.Join(b.Tags, ","), "--"},
		b.Names)
	err = r.run(ctx, call{args: args, dir: b.Dir, output: follow(progress, &id)})
	switch {
	case tool.ExitCode(err) == someFilesUnread && id != "":
		if errForget := r.run(ctx, call{args: []string{"forget", id}}); errForget != nil {
			return "", fmt.Errorf("%w; its snapshot %s lacks files, so remove it with `restic forget`: %w",
				err, id, errForget)
		}
		return "", err
	case err == nil && id == "":
		return "", errors.New("restic has not said which snapshot it saved")
	}
	return id, err
}

// Restore gives the directory of that name in dir the files that it has at the top of a snapshot.
func (r Repository) Restore(ctx context.Context, id, dir, name string, progress Progress) error {
	args := []string{"restore", id, "--json", "--target", dir, "--include", "/" + name}
	if r.isAtLeast(ctx, 15) {
		args = append(args, "--sparse")
	}
	return r.run(ctx, call{args: args, output: follow(progress, new(string))})
}

// Dump writes a file that is at the top of a snapshot.
func (r Repository) Dump(ctx context.Context, id, name string, to io.Writer) error {
	return r.run(ctx, call{args: []string{"dump", id, "/" + name}, output: to})
}

// Forget removes snapshots, and the data that only they had.
func (r Repository) Forget(ctx context.Context, ids []string) error {
	return r.run(ctx, call{args: append([]string{"forget", "--prune"}, ids...)})
}
