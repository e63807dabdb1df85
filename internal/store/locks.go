package store

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/volume"
)

// A Scope is a family of locks, which exclude other processes as well as other goroutines.
type Scope string

// The scopes. To rule out deadlocks, take locks in this order, and take those of several volumes with LockVolumes.
const (
	RunLock       Scope = "run"       // This is held by a pod's owner, as for the whole of a `berth run`.
	PodLock       Scope = "pod"       // This is held while a pod is changed.
	ClaimLock     Scope = "claim"     // This is held while a claim is changed.
	PVLock        Scope = "pv"        // This is held while a PV, or an assignment for it, is worked on.
	NodeLock      Scope = "node"      // These guard the things that a node has only one of.
	OperationLock Scope = "operation" // This is held for the whole of a long operation on a volume.
	SlotLock      Scope = "slot"      // A running operation holds one of these, which limits how many run at once.
	VolumeLock    Scope = "volume"    // This is held for short steps on a volume.
	SnapshotLock  Scope = "snapshot"  // This is held while a snapshot is taken, copied or deleted.
)

// The names of the NodeLocks that the daemons hold while they run.
const (
	AgentName = "agent"
	ServeName = "serve"
)

// LockPath returns the file of a lock.
func (s *Store) LockPath(scope Scope, name string) string {
	return filepath.Join(s.root, "locks", string(scope)+"."+string(volume.IDFor(name)))
}

// Lock waits for a lock.
func (s *Store) Lock(ctx context.Context, scope Scope, name string) (*lock.Lock, error) {
	return lock.Wait(ctx, s.LockPath(scope, name))
}

// LockVolumes waits for the locks of several volumes. It takes them in the order of their ids, whichever is the
// source and whichever the destination, so two callers never each hold the lock that the other waits for.
func (s *Store) LockVolumes(ctx context.Context, scope Scope, ids []volume.ID) (release func(), err error) {
	var held []*lock.Lock
	release = func() {
		for _, l := range slices.Backward(held) {
			l.Release()
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		l, err := s.Lock(ctx, scope, string(id))
		if err != nil {
			release()
			return nil, err
		}
		held = append(held, l)
	}
	return release, nil
}

// Locked reports whether somebody has a lock.
func (s *Store) Locked(scope Scope, name string) bool { return lock.Held(s.LockPath(scope, name)) }
