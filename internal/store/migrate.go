package store

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/lock"
)

// migrations[n] takes the schema from version n to n+1. One that has been
// released never changes. A change to a stored document that older builds would
// misread needs a new version too, even if its statement does nothing.
var migrations = []string{`
	CREATE TABLE volumes (id TEXT PRIMARY KEY, record TEXT NOT NULL, due INTEGER) STRICT;
	CREATE INDEX volumes_due ON volumes (due) WHERE due IS NOT NULL;
	CREATE TABLE uses (target TEXT PRIMARY KEY, volume TEXT NOT NULL, pod TEXT NOT NULL) STRICT, WITHOUT ROWID;
	CREATE INDEX uses_volume ON uses (volume);
	CREATE INDEX uses_pod ON uses (pod);
	CREATE TABLE objects (
		kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, object TEXT NOT NULL,
		PRIMARY KEY (kind, namespace, name)) STRICT;
	CREATE TABLE disks (key TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
	CREATE TABLE events (seq INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, subject TEXT NOT NULL, ` +
	`event TEXT NOT NULL) STRICT;
	CREATE TABLE calls (seq INTEGER PRIMARY KEY, volume TEXT NOT NULL, driver TEXT NOT NULL, call TEXT NOT NULL) STRICT;
`, version2, version3, version4, version5}

//go:embed version2.sql
var version2 string

//go:embed version3.sql
var version3 string

//go:embed version4.sql
var version4 string

//go:embed version5.sql
var version5 string

// migrate brings the schema up to date, in one transaction.
func (s *Store) migrate(ctx context.Context) error {
	if version, err := s.version(); err != nil || version == len(migrations) {
		return err
	}
	// SQLite's busy timeout does not apply to the switch to WAL, so processes take turns at this lock.
	held, err := lock.Wait(ctx, s.LockPath(NodeLock, "migrate"))
	if err != nil {
		return err
	}
	defer held.Release()
	version, err := s.version()
	if err != nil || version == len(migrations) {
		return err
	}
	if err := s.exec("PRAGMA journal_mode = wal"); err != nil {
		return err
	}
	if err := s.Update(func(tx Tx) error {
		for _, step := range migrations[version:] {
			if err := tx.exec(step); err != nil {
				return err
			}
		}
		return tx.exec(fmt.Sprintf("PRAGMA user_version = %d", len(migrations)))
	}); err != nil {
		return err
	}
	return durable.Sync(s.root)
}

// version returns the schema's version. It fails for one that is newer than this build.
func (s *Store) version() (int, error) {
	versions, err := column[int](s.Tx, "PRAGMA user_version")
	if err != nil {
		return 0, err
	}
	if versions[0] > len(migrations) {
		return 0, fmt.Errorf("its schema is version %d, and this berth knows only up to %d; "+
			"it is untouched, so use the newer berth that wrote it", versions[0], len(migrations))
	}
	return versions[0], nil
}
