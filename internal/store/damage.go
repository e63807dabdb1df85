package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/volume"
)

// ErrDamaged means that the database is lost or corrupt.
var ErrDamaged = errors.New("damaged")

// ErrUnreadable is the kind of every failed statement. Never take it to mean that a record does not exist.
var ErrUnreadable = errors.New("the database failed")

func damaged(how string) error {
	return volume.Errorf(ErrDamaged, "%s. No volume's data is in it; restore the file, "+
		"or run `berth sync --adopt` to rebuild it from the pools", how)
}

// markPath names a file that is created after the database. It tells a root that has lost its database from a new one.
func markPath(root string) string { return filepath.Join(root, "berth.db.created") }

// Exists reports whether a root has, or has had, a database.
func Exists(root string) bool {
	_, markErr := os.Stat(markPath(root))
	_, databaseErr := os.Stat(Path(root))
	return markErr == nil || databaseErr == nil
}

// explain adds advice to the errors that come from a corrupt database, or from a full or read-only disk.
func explain(err error) error {
	code := 0
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code()
	}
	switch kind := code & 0xff; { // The low byte of an extended result code is its primary code.
	case kind == codes.SQLITE_CORRUPT, kind == codes.SQLITE_NOTADB:
		return damaged(fmt.Sprintf("it is corrupt (%v)", err))
	case kind == codes.SQLITE_FULL, code == codes.SQLITE_IOERR_SHMSIZE, errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("its disk is full (%w); free a little space there, and run `berth sync`", err)
	case kind == codes.SQLITE_READONLY, errors.Is(err, unix.EROFS):
		return fmt.Errorf("its disk is read-only (%w), so nothing is changed; "+
			"see dmesg, mount it read-write, and run `berth sync`", err)
	}
	return err
}

// SetAside renames a root's database if it is damaged, so that Open creates a new one. It returns the old one's new
// path, or "" if the database was sound or missing.
func SetAside(ctx context.Context, root string) (kept string, err error) {
	s, err := Open(ctx, root)
	if err == nil {
		err = s.Check()
		_ = s.Close()
	}
	if !errors.Is(err, ErrDamaged) {
		return "", err
	}
	for _, daemon := range []string{ServeName, AgentName} {
		if (&Store{root: root}).Locked(NodeLock, daemon) {
			return "", errors.New("the database is damaged, and a daemon still has it open; " +
				"stop `berth serve` first, or restart the agent")
		}
	}
	slog.Info("setting the database aside", "path", Path(root), "reason", err)
	aside := Path(root) + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	for _, suffix := range []string{"-shm", "-wal", ""} {
		if err := os.Rename(Path(root)+suffix, aside+suffix); err == nil && suffix == "" {
			kept = aside
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	if err := os.Remove(markPath(root)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return kept, durable.Sync(root)
}
