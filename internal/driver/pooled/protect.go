package pooled

import (
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// MarkProtected implements volume.Protector.
func (b Base) MarkProtected(v *volume.Volume, protected bool) error {
	e, err := b.Locate(v)
	if err != nil || pool.Exists(e.ProtectionMark()) == protected {
		return err
	}
	if protected {
		return durable.WriteFile(e.ProtectionMark(), nil, 0o600)
	}
	if err := pool.Remove(e.ProtectionMark()); err != nil {
		return err
	}
	return durable.Sync(e.Pool.Path)
}

// MarkedProtected implements volume.Protector. Nothing can be erased in a pool that is missing, so that is no answer.
func (b Base) MarkedProtected(v *volume.Volume) bool {
	e, err := b.Locate(v)
	return err == nil && pool.Exists(e.ProtectionMark())
}
