package store

import "errors"

// VolumeKind is the kind in the Key of a volume, whose name is its id.
const VolumeKind = "Volume"

// A Key names an object or a volume.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// A Revision counts the writes of objects and volumes, by all processes.
type Revision int64

// ErrTooOld means that the store no longer knows all that has changed since a revision.
var ErrTooOld = errors.New("too much has changed since that revision")

// Revision returns the revision of the last write.
func (t Tx) Revision() (Revision, error) {
	last, err := column[Revision](t, "SELECT coalesce(max(seq), 0) FROM changes")
	if err != nil {
		return 0, err
	}
	return last[0], nil
}

// ChangesSince lists what has been written or deleted after a revision, once for each write, and returns
// the revision of the last of them. After ErrTooOld the caller must read everything again.
func (t Tx) ChangesSince(since Revision) ([]Key, Revision, error) {
	type change struct {
		Key
		Seq Revision `json:"seq"`
	}
	const query = `SELECT json_object('seq', seq, 'kind', kind, 'namespace', namespace, 'name', name)
		FROM changes WHERE seq > ? ORDER BY seq`
	changes, err := documents[change](t, query, since)
	if err != nil || len(changes) == 0 {
		return nil, since, err
	}
	if changes[0].Seq != since+1 {
		return nil, since, ErrTooOld
	}
	keys := make([]Key, len(changes))
	for i, c := range changes {
		keys[i] = c.Key
	}
	return keys, changes[len(changes)-1].Seq, nil
}
