package store

import (
	"os"
	"path/filepath"
)

// ChangedPath names the file that a daemon watches to learn of other processes' work.
func (s *Store) ChangedPath() string { return filepath.Join(s.root, "changed") }

// Announce wakes that daemon, if there is one. If the file cannot be written, the work waits for its next round.
func (s *Store) Announce() { _ = os.WriteFile(s.ChangedPath(), nil, 0o600) }
