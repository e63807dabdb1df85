package store

import (
	"os"
	"path/filepath"
)

// ChangedPath names the file that a daemon watches to learn of other processes' work.
func (s *Store) ChangedPath() string { return filepath.Join(s.root, "changed") }

// NotifyChanged tells a running daemon that the store has changed. If the file cannot be written, the daemon notices
// the change on its next pass.
func (s *Store) NotifyChanged() { _ = os.WriteFile(s.ChangedPath(), nil, 0o600) }
