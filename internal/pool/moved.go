package pool

import (
	"fmt"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/volume"
)

// FindMoved returns the name of the pool to which somebody has moved a volume's data, and moves the volume's record
// after it. It returns "" if the data is still in the pool from, or is in no pool. It also returns "" while that pool
// is unavailable, because a file of the volume's name elsewhere may then be an old copy.
func FindMoved(cfg *config.Config, from string, spec volume.Spec) (to string, err error) {
	data := func(e Entry) string { return e.Data(LayoutOf(spec)) }
	home, err := Find(cfg, from)
	old, stillConfigured := Entry{home, spec.ID}, err == nil
	if mayBeAtHome := stillConfigured && (!home.available() || Exists(data(old))); mayBeAtHome {
		return "", nil
	}
	var found []Entry
	for _, pool := range All(cfg) {
		if e := (Entry{pool, spec.ID}); pool.available() && Exists(data(e)) {
			found = append(found, e)
		}
	}
	if len(found) == 0 {
		return "", nil
	} else if len(found) > 1 {
		return "", fmt.Errorf("%s and %s are both volume %s; move one of them out of its pool",
			data(found[0]), data(found[1]), spec.ID)
	}
	moved := found[0]
	if leftBehind := stillConfigured && Exists(old.RecordPath()); leftBehind && !Exists(moved.RecordPath()) {
		r, err := old.ReadRecord()
		if err != nil {
			return "", err
		}
		if err := moved.WriteRecord(r); err != nil {
			return "", err
		}
	}
	if _, err := moved.ReadRecord(); err != nil {
		return "", err
	}
	if !stillConfigured {
		return moved.Pool.Name, nil
	}
	if Exists(old.ProtectionMark()) {
		if err := durable.WriteFile(moved.ProtectionMark(), nil, 0o600); err != nil {
			return "", err
		}
	}
	return moved.Pool.Name, Remove(old.ProtectionMark(), old.RecordPath())
}

// available reports whether the pool answers, and is in its directory.
func (p Pool) available() bool {
	_, err := p.Space()
	return err == nil
}
