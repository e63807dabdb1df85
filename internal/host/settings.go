package host

import (
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// SettingsOf describes a volume in a pool, for a stream or a backup. The spec is the volume's, or its snapshot's, and
// the volume may have been deleted.
func SettingsOf(tx store.Tx, spec volume.Spec, capacity int64) (stream.Settings, error) {
	s := stream.Settings{
		Name: spec.KnownAs(), Kind: node.KindOf(spec), Capacity: capacity, Thin: driver.IsThin(spec),
		Class: spec.Class, MountOptions: spec.Options[volume.OptionMountOptions],
	}
	s.LogCollectCopy, _ = volume.BoolOption(spec.Options, "logCollectCopy", false) // The driver has accepted it.
	record, err := store.OrNil(tx.Volume(spec.ID))
	if record == nil {
		limits, _ := volume.IOLimits{}.With(spec.Options) // The driver has accepted them.
		s.IOLimits = limits.Options()
		return s, err
	}
	s.IOLimits = record.Limits().Options()
	s.Protected, s.Pool = record.DriverState.Protected, record.DriverState.Pool
	pv, err := PVOf(tx, spec.ID)
	if pv != nil {
		s.AutoGrowTo, _ = objects.AutoGrowLimit(pv) // One that is not valid has no effect here either.
	}
	return s, err
}
