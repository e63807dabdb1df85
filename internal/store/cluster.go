package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/linux/durable"
)

// ClusterMarkPath names the file that says that a root has served a cluster.
func (s *Store) ClusterMarkPath() string { return filepath.Join(s.root, "in-cluster") }

// MarkCluster records that the root's volumes belong to a cluster's objects. That
// stays true while the agent is not running.
func (s *Store) MarkCluster() error {
	if _, err := os.Stat(s.ClusterMarkPath()); err == nil {
		return nil
	}
	const text = "A Kubernetes node's agent uses this root. Remove this file once the node has left the cluster.\n"
	return durable.WriteFile(s.ClusterMarkPath(), []byte(text), 0o600)
}

// InCluster reports whether a cluster's agent uses the root, or has used it. If that cannot be told, it returns true.
func (s *Store) InCluster() bool {
	_, err := os.Stat(s.ClusterMarkPath())
	return !errors.Is(err, fs.ErrNotExist) || s.Locked(NodeLock, AgentName)
}

// HasLocalClaims reports whether the root has, or has had, claims of its own, as on a machine without Kubernetes. That
// tells it from the root of an older agent, which left no mark of its cluster.
func (t Tx) HasLocalClaims() (bool, error) {
	// The range holds the subjects that start with "persistentvolume", which are those of PVs and of claims.
	found, err := column[bool](t, `SELECT EXISTS (SELECT 1 FROM objects)
		OR EXISTS (SELECT 1 FROM events WHERE subject >= 'persistentvolume' AND subject < 'persistentvolumf')`)
	return err == nil && found[0], err
}
