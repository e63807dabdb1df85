package flex

import (
	"context"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the calls of a driver that declares the capability snapshot. They are Berth's own, and kubelet has
// nothing like them.

func (d *Driver) checkSnapshots(v *volume.Volume) error {
	switch {
	case !d.Snapshots:
		return volume.Errorf(volume.ErrInvalid, "driver %s does not declare the capability snapshot", d.Name)
	case !v.Dynamic:
		return volume.Errorf(volume.ErrInvalid, "only a volume that driver %s has provisioned has snapshots", d.Name)
	}
	return nil
}

func succeeded(r Result) error {
	if r.Status != Success {
		return r.Err()
	}
	return nil
}

// BeginSnapshot implements volume.Snapshotter. Berth freezes a filesystem that is on the volume's own device. For any
// other, the driver has to get one instant by itself.
func (d *Driver) BeginSnapshot(
	_ context.Context, v *volume.Volume, s *volume.Snapshot, writable bool,
) (*volume.Capture, error) {
	if err := d.checkSnapshots(v); err != nil {
		return nil, err
	}
	staged, err := mount.Is(v.StagePath)
	if err != nil {
		return nil, err
	}
	s.Capacity, s.VolumeContext = v.Capacity, v.VolumeContext
	c := &volume.Capture{Take: func(ctx context.Context) error {
		return succeeded(d.call(ctx, v, nil, "snapshot", optionsOf(v, false).String(), v.Name, string(s.ID)))
	}}
	if staged && mountedFrom(v.Device, v.StagePath) {
		c.Freeze = v.StagePath
	} else {
		c.Unpaused, c.Atomic = writable, true
	}
	return c, nil
}

// DeleteSnapshot implements volume.Snapshotter.
func (d *Driver) DeleteSnapshot(ctx context.Context, s *volume.Snapshot) error {
	if neverTaken := s.Capacity == 0; neverTaken {
		return nil
	}
	v := &volume.Volume{Spec: s.Of, DriverState: volume.DriverState{VolumeContext: s.VolumeContext}}
	return succeeded(d.invoke(ctx, volume.Modern, nil, "deletesnapshot", optionsOf(v, false).String(), string(s.ID)))
}

// ProvisionFrom implements volume.Snapshotter.
func (d *Driver) ProvisionFrom(ctx context.Context, v *volume.Volume, s *volume.Snapshot) error {
	if err := d.checkSnapshots(v); err != nil {
		return err
	}
	size := sizeFor(v)
	if err := s.CheckFitsIn(size); err != nil {
		return err
	}
	v.Content = volume.ContentUsed // Whatever the driver makes of it, the volume is never formatted.
	r := d.call(ctx, v, nil, "restore", optionsOf(v, false).String(), v.Name, decimal(size), string(s.ID))
	return acceptProvisioned(v, r, size)
}

// PrepareRollback implements volume.Snapshotter.
func (d *Driver) PrepareRollback(_ context.Context, v *volume.Volume, _ *volume.Snapshot) error {
	return d.checkSnapshots(v)
}

// CommitRollback implements volume.Snapshotter.
func (d *Driver) CommitRollback(ctx context.Context, v *volume.Volume, id volume.SnapshotID) error {
	return succeeded(d.call(ctx, v, nil, "rollback", optionsOf(v, false).String(), v.Name, string(id)))
}

// AbortRollback implements volume.Snapshotter.
func (*Driver) AbortRollback(context.Context, *volume.Volume) error { return nil }
