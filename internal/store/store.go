// Package store keeps a node's state in SQLite, for any number of processes at
// once. Every write is durable when it returns.
package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/volume"
)

// A Store is an open database. Its embedded Tx runs each statement by itself.
type Store struct {
	Tx
	db   *sql.DB
	root string

	// Goroutines take turns at one connection, which is quicker than SQLite's polling.
	turn     sync.Mutex
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
}

// A Tx reads and writes the store. Its statements are short and are not
// cancelled: what has been done must be recorded, also after Ctrl-C.
type Tx struct {
	store  *Store
	inside bool // of a transaction, which has the turn
}

// Path returns where the database of a root is.
func Path(root string) string { return filepath.Join(root, "berth.db") }

// Open opens the store under root, creating or migrating it as needed.
func Open(ctx context.Context, root string) (*Store, error) {
	s, err := connect(ctx, root)
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", Path(root), err)
	}
	return s, nil
}

func connect(ctx context.Context, root string) (*Store, error) {
	trim(root)
	if err := os.MkdirAll(filepath.Join(root, "locks"), 0o700); err != nil {
		return nil, explain(err)
	}
	if err := unix.Access(root, unix.W_OK); err != nil {
		return nil, explain(err)
	}
	_, isNew := os.Stat(markPath(root)) // first, since another process may be creating both
	if info, err := os.Stat(
		Path(root),
	); isNew == nil &&
		(errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return nil, damaged("it is missing or empty, though this root has been used")
	}
	// SQLite would make the file readable by all, and it holds Secrets.
	if err := unix.Mknod(Path(root), unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, explain(err)
	}
	s, err := dial(ctx, root, "_pragma=synchronous(full)&_pragma=secure_delete(on)")
	if err != nil {
		return nil, err
	}
	if err = s.migrate(ctx); err == nil && isNew != nil {
		err = explain(os.WriteFile(markPath(root), nil, 0o600))
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// dial connects to a root's database, with the given settings.
func dial(ctx context.Context, root, settings string) (*Store, error) {
	dsn := url.URL{Scheme: "file", Path: Path(root), RawQuery: "_pragma=busy_timeout(120000)&" + settings}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, root: root, prepared: map[string]*sql.Stmt{}}
	s.store = s
	if s.conn, err = db.Conn(context.WithoutCancel(ctx)); err != nil {
		_ = db.Close()
		return nil, explain(err)
	}
	return s, nil
}

// Close closes the database.
func (s *Store) Close() error {
	s.turn.Lock()
	defer s.turn.Unlock()
	for _, statement := range s.prepared {
		_ = statement.Close()
	}
	_ = s.conn.Close()
	return s.db.Close()
}

// statement returns a query, compiled once. The caller has the turn.
func (s *Store) statement(query string) (statement *sql.Stmt, err error) {
	statement = s.prepared[query]
	if statement == nil {
		if statement, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.prepared[query] = statement
		}
	}
	return statement, failed(err)
}

// write brackets a transaction.
func (s *Store) write(f func(Tx) error) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	defer failpoint.Around()()
	trim(s.root)
	return f(Tx{s, true})
}

// Update runs f as one transaction, which excludes all other writers. Inside it,
// use only the Tx that f is given, and do nothing slow.
func (s *Store) Update(f func(Tx) error) error {
	return s.write(func(tx Tx) error {
		if err := tx.exec("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		err := f(tx)
		if err == nil {
			err = tx.exec("COMMIT")
		}
		if err != nil {
			_ = tx.exec("ROLLBACK") // SQLite may have done so already
		}
		return err
	})
}

// Check looks for corruption.
func (s *Store) Check() error {
	verdicts, err := column[string](s.Tx, "PRAGMA quick_check(1)")
	if err == nil && verdicts[0] != "ok" {
		err = damaged("the database is corrupt (" + strings.Join(strings.Fields(verdicts[0]), " ") + ")")
	}
	return err
}

func (t Tx) exec(query string, args ...any) error {
	if !t.inside {
		return t.store.write(func(t Tx) error { return t.exec(query, args...) })
	}
	statement, err := t.store.statement(query)
	if err != nil {
		return err
	}
	_, err = statement.ExecContext(context.Background(), args...)
	return failed(err)
}

func failed(err error) error {
	if err != nil {
		return volume.Errorf(ErrUnreadable, "database: %w", explain(err))
	}
	return nil
}

// column runs a query that selects one column.
func column[T any](t Tx, query string, args ...any) ([]T, error) {
	if !t.inside {
		t.store.turn.Lock()
		defer t.store.turn.Unlock()
	}
	statement, err := t.store.statement(query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(context.Background(), args...)
	if err != nil {
		return nil, failed(err)
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		var value T
		if err := rows.Scan(&value); err != nil {
			return nil, failed(err)
		}
		values = append(values, value)
	}
	return values, failed(rows.Err())
}

// documents runs a query that selects one column of JSON.
func documents[T any](t Tx, query string, args ...any) ([]*T, error) {
	texts, err := column[[]byte](t, query, args...)
	values := make([]*T, len(texts))
	for i, text := range texts {
		values[i] = new(T)
		if err := json.Unmarshal(text, values[i]); err != nil {
			return nil, failed(err)
		}
	}
	return values, err
}

// document is documents for a query that selects at most one, known as what.
func document[T any](t Tx, what, query string, args ...any) (*T, error) {
	values, err := documents[T](t, query, args...)
	if err != nil {
		return nil, err
	}
	if len(values) == 0 {
		return nil, volume.Errorf(volume.ErrNotFound, "%s does not exist", what)
	}
	return values[0], nil
}

// put runs a statement whose first parameter is value, as JSON.
func put[T any](t Tx, query string, value T, args ...any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.exec(query, append([]any{string(data)}, args...)...)
}
