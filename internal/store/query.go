package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/berth-storage/berth/internal/volume"
)

// This file runs SQL statements, and converts between rows and JSON documents.

func (t Tx) exec(query string, args ...any) error {
	if !t.locked {
		return t.store.write(func(t Tx) error { return t.exec(query, args...) })
	}
	statement, err := t.store.statement(query)
	if err != nil {
		return err
	}
	_, err = statement.ExecContext(context.Background(), args...)
	return statementError(err)
}

// statementError makes a failure an ErrUnreadable, and leaves nil as it is.
func statementError(err error) error {
	if err != nil {
		return volume.Errorf(ErrUnreadable, "database: %w", explain(err))
	}
	return nil
}

// column runs a query that selects one column.
func column[T any](t Tx, query string, args ...any) ([]T, error) {
	if !t.locked {
		t.store.mu.Lock()
		defer t.store.mu.Unlock()
	}
	statement, err := t.store.statement(query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(context.Background(), args...)
	if err != nil {
		return nil, statementError(err)
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		var value T
		if err := rows.Scan(&value); err != nil {
			return nil, statementError(err)
		}
		values = append(values, value)
	}
	return values, statementError(rows.Err())
}

// documents runs a query that selects one column of JSON.
func documents[T any](t Tx, query string, args ...any) ([]*T, error) {
	texts, err := column[[]byte](t, query, args...)
	values := make([]*T, len(texts))
	for i, text := range texts {
		values[i] = new(T)
		if err := json.Unmarshal(text, values[i]); err != nil {
			return nil, statementError(err)
		}
	}
	return values, err
}

// document is documents for a query that selects at most one row. If there is none, it returns a volume.ErrNotFound
// whose message names what was looked for.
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

// statement returns the prepared statement for a query, which is compiled only once. The caller holds s.mu.
func (s *Store) statement(query string) (statement *sql.Stmt, err error) {
	statement = s.prepared[query]
	if statement == nil {
		if statement, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.prepared[query] = statement
		}
	}
	return statement, statementError(err)
}

// OrNil turns the result of reading something that does not exist into nil, without an error. It keeps every other
// error, so that "cannot read" is never taken for "does not exist".
func OrNil[T any](object *T, err error) (*T, error) {
	if errors.Is(err, volume.ErrNotFound) {
		return nil, nil //nolint:nilnil // That is what the name promises.
	}
	return object, err
}
