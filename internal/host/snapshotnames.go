package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A snapshot goes by VOLUME@NAME. The first part is the name that its volume had, which may have been deleted since.

// IsSnapshotName reports whether a name is that of a snapshot, and not of a volume.
func IsSnapshotName(text string) bool { return strings.Contains(text, "@") }

// SnapshotVolume returns the namespace of a snapshot's volume, and the name by which people know that volume.
func SnapshotVolume(s *store.Snapshot) (namespace, name string) {
	namespace, name, hasClaim := strings.Cut(s.Of.Claim, "/")
	if !hasClaim {
		return "", string(s.Of.ID)
	}
	return namespace, cmp.Or(s.Of.GivenName, name)
}

// SnapshotName returns a snapshot's VOLUME@NAME.
func SnapshotName(s *store.Snapshot) string {
	_, name := SnapshotVolume(s)
	return name + "@" + s.Name
}

// SnapshotSubject names a snapshot in a report.
func SnapshotSubject(s *store.Snapshot) string {
	if namespace, _ := SnapshotVolume(s); namespace != "" {
		return "snapshot " + qualify(namespace, SnapshotName(s))
	}
	return "snapshot " + SnapshotName(s)
}

// SnapshotsCalled returns the usable snapshots of a namespace that a user may mean by VOLUME@NAME, or by NAME alone.
// A snapshot's id will do for its name.
func SnapshotsCalled(tx store.Tx, namespace, text string) ([]*store.Snapshot, error) {
	volumeName, name, qualified := strings.Cut(text, "@")
	read := func() ([]*store.Snapshot, error) {
		return tx.SnapshotsOfClaim(namespace + "/" + ClaimNameFor(volumeName))
	}
	if !qualified {
		name, read = text, tx.Snapshots
	}
	all, err := read()
	return slices.DeleteFunc(all, func(s *store.Snapshot) bool {
		its, _ := SnapshotVolume(s)
		return !s.Usable() || string(s.ID) != name && (s.Name != name || its != namespace)
	}), err
}

// FindSnapshot returns the one snapshot that SnapshotsCalled finds. If there is none, the error suggests a name.
func FindSnapshot(tx store.Tx, namespace, text string) (*store.Snapshot, error) {
	found, err := SnapshotsCalled(tx, namespace, text)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 1:
		return found[0], nil
	case len(found) == 0:
		return nil, noSuchSnapshot(tx, namespace, text)
	}
	var names []string
	for _, s := range found {
		if _, volumeName := SnapshotVolume(s); IsSnapshotName(text) { // Adoption has found an earlier volume's too.
			names = append(names, volumeName+"@"+string(s.ID))
		} else {
			names = append(names, SnapshotName(s))
		}
	}
	return nil, volume.Errorf(volume.ErrInvalid, "several snapshots are called %s; name one of %s",
		text, strings.Join(names, ", "))
}

func noSuchSnapshot(tx store.Tx, namespace, text string) error {
	all, err := tx.Snapshots()
	if err != nil {
		return err
	}
	var names []string
	for _, s := range all {
		if its, _ := SnapshotVolume(s); its == namespace && s.Usable() {
			names = append(names, SnapshotName(s))
		}
	}
	hint := "`berth snapshot ls` lists them"
	if near, ok := volume.Nearest(text, names); ok {
		hint = fmt.Sprintf("did you mean %q?", near)
	}
	return volume.Errorf(volume.ErrNotFound, "snapshot %q does not exist; %s", text, hint)
}

// SnapshotsOfVolume returns the usable snapshots of a volume, the oldest first.
func SnapshotsOfVolume(tx store.Tx, id volume.ID) ([]*store.Snapshot, error) {
	all, err := tx.SnapshotsOf(id)
	return slices.DeleteFunc(all, func(s *store.Snapshot) bool { return !s.Usable() }), err
}
