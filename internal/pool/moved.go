package pool

import (
	"fmt"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/volume"
)

// FindMoved returns the pool to which somebody has moved a volume from the named one, or
// "" if it is still there or is nowhere. While its own pool is away, nothing shows that it
// has left: a file of its name elsewhere may be an old copy.
func FindMoved(cfg *config.Config, from string, spec volume.Spec) (to string, err error) {
	data := func(e Entry) string { return e.Data(LayoutOf(spec)) }
	home, unconfigured := Find(cfg, from)
	old := Entry{home, spec.ID}
	if unconfigured == nil {
		if _, away := home.Space(); away != nil || Exists(data(old)) {
			return "", nil //nolint:nilerr // the pool's own check reports that
		}
	}
	var found []Entry
	for _, pool := range All(cfg) {
		if _, away := pool.Space(); away == nil && Exists(data(Entry{pool, spec.ID})) {
			found = append(found, Entry{pool, spec.ID})
		}
	}
	if len(found) == 0 {
		return "", nil
	} else if len(found) > 1 {
		return "", fmt.Errorf("%s and %s are both volume %s; move one of them out of its pool",
			data(found[0]), data(found[1]), spec.ID)
	}
	if leftBehind := unconfigured == nil && Exists(old.RecordPath()); leftBehind && !Exists(found[0].RecordPath()) {
		r, err := old.ReadRecord()
		if err != nil {
			return "", err
		}
		if err := found[0].WriteRecord(r); err != nil {
			return "", err
		}
	}
	if _, err := found[0].ReadRecord(); err != nil {
		return "", err
	}
	if unconfigured == nil {
		err = Remove(old.RecordPath())
	}
	return found[0].Pool.Name, err
}
