package bounded

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

const recordVersion = 1

// A Record lies beside each image, so that a pool can be read without the database.
type Record struct {
	Version  int             `json:"version"`
	FSType   filesystem.Type `json:"fsType"` // empty for a raw block volume, and under a quota
	Capacity int64           `json:"capacity"`
	Thin     bool            `json:"thin"`
	Spec     volume.Spec     `json:"spec"` // as it was asked for
}

// MadeWith returns a capacity that the volume has even if a growth was cut short.
func (r Record) MadeWith() int64 {
	o, _ := parse(r.Spec) // it was valid when the volume was made
	if r.FSType == raw {  // as also under a quota
		return r.Capacity // which has no filesystem to lag behind
	}
	return min(r.Capacity, capacityFor(r.FSType, o.size))
}

// Found is a volume in a pool.
type Found struct {
	Record
	Pool    Pool
	Written time.Time // its record or its data, whichever was later
}

// Contents reads the records of all images but the known ones. The error names those
// that it cannot read.
func (p Pool) Contents(known map[volume.ID]bool) (found []Found, err error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(p.Path) // the default pool may not have been made
	for _, entry := range entries {
		id := strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))
		f := files{p, volume.ID(id)}
		if known[f.id] {
			continue
		}
		if path := filepath.Join(
			p.Path,
			entry.Name(),
		); path != f.image() &&
			(path != f.directory() || !exists(f.record())) {
			continue
		}
		r, failure := f.read()
		if failure == nil && (r.Spec.ID != f.id || f.id != volume.IDFor(id)) {
			failure = fmt.Errorf("%s is the record of volume %q; give its files that name again", f.record(), r.Spec.ID)
		}
		if info, missing := os.Stat(f.record()); failure == nil && missing == nil {
			if data, err := entry.Info(); err == nil && data.ModTime().After(info.ModTime()) {
				info = data
			}
			found = append(found, Found{r, p, info.ModTime()})
		}
		err = errors.Join(err, failure)
	}
	return found, err
}

// files names one volume's files in its pool.
type files struct {
	pool Pool
	id   volume.ID
}

func (f files) path(suffix string) string { return filepath.Join(f.pool.Path, string(f.id)+suffix) }

// An image gets its name only when it is complete, and is never formatted again.
func (f files) image() string     { return f.path(".img") }
func (f files) directory() string { return f.path(".dir") } // in its place, under a quota
func (f files) draft() string     { return f.path(".draft") }
func (f files) record() string    { return f.path(".json") }

func (f files) read() (Record, error) {
	var r Record
	data, err := os.ReadFile(f.record())
	if err != nil {
		return r, fmt.Errorf("pool %s has lost this volume's record: %w; restore the file or, if the database "+
			"knows the volume, run `berth sync`", f.pool.Name, err)
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s is damaged: %w; restore the file", f.record(), err)
	}
	if r.Version != recordVersion {
		return r, fmt.Errorf(
			"%s is version %d, and this berth knows only %d; use the berth that wrote it",
			f.record(),
			r.Version,
			recordVersion,
		)
	}
	return r, nil
}

// noteClaim keeps a record's claim current, for a volume that has been given to another.
func (f files) noteClaim(v *volume.Volume, r Record) {
	if v.Claim != "" && v.Claim != r.Spec.Claim {
		r.Spec.Claim = v.Claim
		_ = f.write(r) // a full pool must not keep it from being mounted
	}
}

func (f files) write(r Record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(f.record(), append(data, '\n'), 0o600)
}
