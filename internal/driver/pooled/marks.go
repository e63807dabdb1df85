package pooled

import (
	"path/filepath"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the marks, which are empty files beside a volume that forbid something.

func setMark(path string, present bool) error {
	if pool.Exists(path) == present {
		return nil
	} else if present {
		return durable.WriteFile(path, nil, 0o600)
	}
	if err := pool.Remove(path); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

// MarkProtected implements volume.Protector.
func (b Base) MarkProtected(v *volume.Volume, protected bool) error {
	e, err := b.Locate(v)
	if err != nil {
		return err
	}
	return setMark(e.ProtectionMark(), protected)
}

// MarkedProtected implements volume.Protector. Nothing can be erased in a pool that is missing, so that is no answer.
func (b Base) MarkedProtected(v *volume.Volume) bool {
	e, err := b.Locate(v)
	return err == nil && pool.Exists(e.ProtectionMark())
}

// Seal implements volume.Mover.
func (b Base) Seal(v *volume.Volume, sealed bool) error {
	e, err := b.Locate(v)
	if err != nil {
		return err
	}
	return ExplainFull(e.Pool, setMark(e.Seal(), sealed))
}

// CheckUnsealed refuses to stage a copy that another node may have taken over.
func CheckUnsealed(e pool.Entry) error {
	if pool.Exists(e.Seal()) {
		return volume.Errorf(volume.ErrRefused, "it was being moved to another node, so this copy may be stale; "+
			"if you know that it is the only one, remove %s", e.Seal())
	}
	return nil
}
