package bounded

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Prepare implements volume.Preparer.
func (d *Driver) Prepare(spec volume.Spec) {
	if o, err := parse(spec); err == nil && !o.thin && !UnderQuota(spec) {
		loop.Prepare()
	}
}

// Provision implements volume.Provisioner.
func (d *Driver) Provision(ctx context.Context, v *volume.Volume) error {
	o, err := parse(v.Spec)
	if err != nil {
		return err
	}
	f, err := d.locate(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	v.Pool = f.pool.Name
	if exists(f.image()) || v.MustExist {
		_, r, err := d.find(v)
		v.Capacity = r.Capacity
		return err
	}
	if v.Pod != nil { // it is about to be mounted
		d.Prepare(v.Spec)
	}
	r := Record{
		Version:  recordVersion,
		FSType:   o.fsType,
		Capacity: capacityFor(o.fsType, o.size),
		Thin:     o.thin,
		Spec:     v.Spec,
	}
	if err := create(ctx, f, r); err != nil {
		if !exists(f.image()) {
			_ = discardDraft(f) // Delete does it too, but the space is wanted back now
			_ = removeFiles(f.record())
			if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
				// The image fitted, and what goes with it did not.
				return volume.Errorf(volume.ErrNoSpace, "pool %s is too full for this volume: %w; free some space, "+
					"or ask for less", f.pool.Name, err)
			}
		}
		return err
	}
	v.Capacity = r.Capacity
	device.NoteRounding(v, o.fsType, o.size)
	return nil
}

func create(ctx context.Context, f files, r Record) error {
	if err := discardDraft(f); err != nil {
		return err
	}
	if err := f.pool.extend(ctx, f.draft(), imageSize(r.FSType, r.Capacity), r.Thin); err != nil {
		return err
	}
	if r.FSType != raw {
		if err := format(ctx, f, r); err != nil {
			return err
		}
	}
	synced := make(chan error)
	go func() { synced <- durable.Sync(f.draft()) }()
	if err := cmp.Or(f.write(r), <-synced); err != nil {
		return err
	}
	return durable.Rename(f.draft(), f.image())
}

func format(ctx context.Context, f files, r Record) error {
	if stamped, err := f.stamp(r); stamped || err != nil {
		return err
	}
	path := f.draft()
	if err := filesystem.Format(ctx, r.FSType, path, mkfsArgs(r.FSType, r.Capacity)...); err != nil {
		return err
	}
	dev, err := loop.Open(path, "", loop.Options{Autoclear: true, SectorSize: sectorSize})
	if err != nil {
		return err
	}
	tree, err := mount.New(string(r.FSType), dev.Path(), mountOptions(r.FSType))
	if err == nil {
		err = filesystem.OpenUp(tree.Path())
		tree.Close()
	}
	dev.Close()
	if err := cmp.Or(err, loop.Release(path, dev.Path())); err != nil {
		return err
	}
	if r.FSType == filesystem.Ext4 {
		f.remember(r)
	}
	if r.Thin {
		return nil
	}
	return fillHoles(path)
}

func discardDraft(f files) error {
	if err := loop.Release(f.draft(), ""); err != nil {
		return err
	}
	return removeFiles(f.draft(), durable.Draft(f.record()))
}

// Delete implements volume.Provisioner.
func (d *Driver) Delete(_ context.Context, v *volume.Volume) error {
	f, err := d.locate(v)
	if err != nil || !exists(f.pool.Path) {
		return volume.Untouched(err)
	}
	if err := loop.Release(f.image(), v.Device); err != nil {
		return volume.Untouched(err)
	}
	if err := discardDraft(f); err != nil {
		return volume.Untouched(err)
	}
	if err := removeFiles(f.image()); err != nil {
		return volume.Untouched(err)
	}
	if err := removeFiles(f.record()); err != nil {
		return err
	}
	return durable.Sync(f.pool.Path)
}
