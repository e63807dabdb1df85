package image

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file implements volume.Copier.

var _ volume.Mover = (*Driver)(nil)

// fsTypeOfSnapshot returns the filesystem in a snapshot's image.
func fsTypeOfSnapshot(s *volume.Snapshot) filesystem.Type {
	if s.Of.Block {
		return raw
	}
	return pooled.FSTypeOf(s.Of)
}

func recordOf(s *volume.Snapshot) pool.Record {
	return pool.Record{FSType: fsTypeOfSnapshot(s), Capacity: s.Capacity, Spec: s.Of}
}

// ImageSize implements volume.Copier.
func (d *Driver) ImageSize(s *volume.Snapshot) (length, capacity int64, err error) {
	path, err := d.FindSnapshot(s)
	if err != nil {
		return 0, 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, 0, err
	}
	t, data := fsTypeOfSnapshot(s), info.Size()-headerOf(s.Of)
	if data > imageSize(t, s.Capacity) { // A growth was interrupted.
		return info.Size(), capacityOf(t, data), nil
	}
	return info.Size(), s.Capacity, nil
}

// checkLength refuses a foreign image that is longer than its capacity needs.
func checkLength(c volume.Contents, r pool.Record) error {
	if c.Foreign && c.ImageSize > lengthOf(r) {
		return volume.Errorf(volume.ErrInvalid, "the stream is not valid: its image is too long for the size %s",
			volume.FormatSize(r.Capacity))
	}
	return nil
}

// checkForeign refuses a foreign image that is not what its stream says. Of an encrypted one it sees only the start.
func checkForeign(c volume.Contents, image *os.File, r pool.Record) (err error) {
	switch {
	case !c.Foreign:
	case r.Spec.Encrypted():
		_, err = crypt.IsBlank(image.Name())
	case r.FSType != raw:
		err = filesystem.CheckForeign(image, r.FSType)
	}
	if err != nil {
		return volume.Errorf(volume.ErrInvalid, "the stream is refused: %w", err)
	}
	return nil
}

// ReceiveSnapshot implements volume.Copier.
func (d *Driver) ReceiveSnapshot(ctx context.Context, s, base *volume.Snapshot, c volume.Contents) error {
	if err := checkLength(c, recordOf(s)); err != nil {
		return err
	}
	place, err := d.LocateSnapshot(s)
	if err != nil {
		return err
	}
	if err := place.Pool.Mark(ctx); err != nil {
		return err
	}
	return pooled.ExplainFull(place.Pool, d.receive(ctx, place, s, base, c))
}

func (d *Driver) receive(
	ctx context.Context, place pool.SnapshotEntry, s, base *volume.Snapshot, c volume.Contents,
) error {
	resumed, flags := c.Resume && pool.Exists(place.Draft()), os.O_RDWR
	if !resumed {
		flags |= os.O_CREATE | os.O_EXCL
	}
	draft, err := os.OpenFile(place.Draft(), flags, 0o600)
	if err != nil {
		return err
	}
	defer draft.Close()
	filesystem.OverwriteInPlace(draft)
	if base != nil && !resumed {
		if err := d.copyBase(ctx, base, place.Pool, draft); err != nil {
			return err
		}
	}
	if err := draft.Truncate(c.ImageSize); err != nil {
		return err
	}
	if err := c.Write(volume.Draft{Path: place.Draft(), Resumed: resumed}); err != nil {
		return err
	}
	if err := checkForeign(c, draft, recordOf(s)); err != nil {
		return err
	}
	if err := draft.Sync(); err != nil {
		return err
	}
	_ = unix.Fadvise(int(draft.Fd()), 0, 0, unix.FADV_DONTNEED) // Nobody is about to read a snapshot.
	return pooled.KeepSnapshot(place, s)
}

// copyBase gives an empty file the bytes of a snapshot. Blocks that two snapshots share cost no volume anything.
func (d *Driver) copyBase(ctx context.Context, base *volume.Snapshot, p pool.Pool, to *os.File) error {
	path, err := d.FindSnapshot(base)
	if err != nil {
		return err
	}
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	if extent.CanShare(from, to) {
		return extent.Follow(from, to).FinishAtOnce(ctx)
	}
	bytes, err := extent.DataBytes(from)
	if err != nil {
		return err
	}
	if err := p.FitsCopy(bytes); err != nil {
		return err
	}
	return extent.CopyData(ctx, from, to)
}

// ProvisionWith implements volume.Copier.
func (d *Driver) ProvisionWith(ctx context.Context, v *volume.Volume, c volume.Contents) error {
	o, err := pooled.Parse(v.Spec)
	if err != nil {
		return err
	}
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	r := pool.Record{FSType: o.FSType, Capacity: capacityFor(o.FSType, o.Size), Thin: o.Thin, Spec: v.Spec}
	if c.ImageSize == 0 {
		err = d.fillWithFiles(ctx, v, e, r, c)
	} else if err = fillWithImage(ctx, e, r, c); err == nil {
		err = d.checkKeyOfCopy(ctx, v, r, e.Draft())
	}
	if err == nil {
		err = keepFilledDraft(e, r, o)
	}
	if err != nil {
		return abandonDraft(ctx, e, err)
	}
	v.Capacity = r.Capacity
	device.NoteRounding(v, o.FSType, o.Size)
	return nil
}

func fillWithImage(ctx context.Context, e pool.Entry, r pool.Record, c volume.Contents) error {
	if r.Spec.Encrypted() != c.Ciphertext {
		return volume.Errorf(volume.ErrInvalid, "an image's blocks are copied as they are, so the copy is encrypted "+
			"only if they are; to encrypt them, create an empty volume with a key, and write them to it with dd")
	}
	if err := checkLength(c, r); err != nil {
		return err
	}
	if err := beginDraft(ctx, e, r); err != nil {
		return err
	}
	if err := c.Write(volume.Draft{Path: e.Draft(), Reserved: !r.Thin}); err != nil {
		return err
	}
	draft, err := os.OpenFile(e.Draft(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err = checkForeign(c, draft, r); err == nil && r.FSType == filesystem.Btrfs && isReadable(r) {
		err = filesystem.RenewBtrfsUUID(draft)
	}
	if err := errors.Join(err, draft.Close()); err != nil || !isReadable(r) {
		return err
	}
	return (&restoration{entry: e, record: r, isNewVolume: true}).adaptFilesystem(ctx)
}

func (d *Driver) fillWithFiles(
	ctx context.Context, v *volume.Volume, e pool.Entry, r pool.Record, c volume.Contents,
) error {
	if r.FSType == raw {
		return volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem to put files in")
	}
	fill := func(top string) error {
		err := c.Write(volume.Draft{Path: top, Reserved: !r.Thin})
		if err == nil { // Unmounting would flush it too, but would not report a failure.
			err = durable.SyncFilesystem(top)
		}
		if errors.Is(err, unix.ENOSPC) && !e.Pool.Full() {
			return pooled.TooSmall(r.Capacity)
		}
		return err
	}
	if r.Spec.Encrypted() {
		return d.makeEncryptedDraft(ctx, v, e, r, fill)
	}
	o, err := pooled.Parse(r.Spec)
	if err == nil {
		err = d.makeEmptyDraft(ctx, e, r, o)
	}
	if err != nil {
		return err
	}
	return withDraftMounted(e, r, nil, atTop(fill))
}

// MountTemporary implements volume.Copier.
func (d *Driver) MountTemporary(_ context.Context, s *volume.Snapshot, f func(mount string) error) error {
	path, err := d.FindSnapshot(s)
	if err != nil {
		return err
	}
	t := fsTypeOfSnapshot(s)
	if !isReadable(recordOf(s)) {
		return mount.WithClone(path, f)
	}
	if t == filesystem.Btrfs { // Its volume may be mounted, with the same UUID.
		image, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(filesystem.RenewBtrfsUUID(image), image.Close()); err != nil {
			return err
		}
	}
	return withMounted(path, t, []string{"ro"}, atTop(f))
}

// WithFilesOf implements volume.Copier.
func (d *Driver) WithFilesOf(
	ctx context.Context, v *volume.Volume, s *volume.Snapshot, f func(ofVolume, ofSnapshot string) error,
) error {
	e, r, from, err := d.BeginRollback(v, s)
	if err != nil {
		return err
	} else if !isReadable(r) {
		return f(e.Image(), from)
	}
	if err := discardDraft(ctx, e); err != nil {
		return err
	}
	if err = (&restoration{entry: e, record: r, from: from}).fill(ctx); err == nil {
		err = withDraftMounted(e, r, []string{"ro"}, atTop(func(top string) error { return f(v.StagePath, top) }))
	}
	return errors.Join(pooled.ExplainFull(e.Pool, err), discardDraft(ctx, e))
}
