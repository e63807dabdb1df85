package image

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes images from snapshots, for new volumes and for rollbacks. Each is built as a draft. The snapshot
// itself is only ever read, since mounting a filesystem may write to it.

// A restoration fills a volume's draft from a snapshot.
type restoration struct {
	entry  pool.Entry
	record pool.Record
	// from is the path of the snapshot's image.
	from string
	// original, if set, is the image of the snapshot's volume, whose passphrases an encrypted copy is to have.
	original string
	// key is nil unless the copy is encrypted, and its key file can be read.
	key *key
	// isNewVolume is false for a rollback and for a view, which need no space of their own beyond a copy.
	isNewVolume bool
	// sharing is set while the ledger holds a new volume's space for it.
	sharing *pool.Sharing
}

// ProvisionFrom implements volume.Snapshotter.
func (d *Driver) ProvisionFrom(ctx context.Context, v *volume.Volume, s *volume.Snapshot) error {
	o, e, from, err := d.BeginProvisionFrom(v, s)
	if err != nil {
		return err
	}
	v.Content = volume.ContentUsed
	if pool.Exists(e.Image()) {
		return d.Provision(ctx, v)
	}
	r := pool.Record{FSType: o.FSType, Capacity: capacityFor(o.FSType, o.Size), Thin: o.Thin, Spec: v.Spec}
	if r.Spec.Encrypted() != s.Of.Encrypted() {
		return volume.Errorf(volume.ErrInvalid, "a copy is encrypted if its source is, and not otherwise")
	} else if err := s.CheckFitsIn(r.Capacity); err != nil {
		return err
	} else if r.Capacity > s.Capacity {
		r.Capacity = grownCapacity(r.FSType, r.Capacity)
	}
	x := &restoration{entry: e, record: r, from: from, original: d.originalOf(s), isNewVolume: !v.IsView()}
	x.key = d.keyAtHand(v, r)
	err = x.build(ctx)
	if err == nil {
		err = d.checkKeyOfCopy(ctx, v, r, e.Draft())
	}
	if err == nil {
		err = keepFilledDraft(e, r, o)
	}
	if x.sharing != nil {
		defer x.sharing.End(ctx)
	}
	if err != nil {
		return abandonDraft(ctx, e, err)
	}
	v.Capacity = r.Capacity
	device.NoteRounding(v, o.FSType, o.Size)
	return nil
}

// originalOf returns where the image of a snapshot's volume is, if that still exists.
func (d *Driver) originalOf(s *volume.Snapshot) string {
	place, _ := d.LocateSnapshot(s) // The snapshot has just been found.
	return pool.Entry{Pool: place.Pool, ID: s.Of.ID}.Image()
}

// keepFilledDraft is keepDraft for a draft that has been given contents, and may have lost some of its reservation.
func keepFilledDraft(e pool.Entry, r pool.Record, o pooled.Options) error {
	if isReadable(r) {
		if err := tryMountOptions(e, r, o); err != nil {
			return err
		}
	}
	if !r.Thin {
		if err := pool.FillHoles(e.Draft()); err != nil {
			return err
		}
	}
	return keepDraft(e, r)
}

// isReadable reports whether a volume's image shows a filesystem, without a key.
func isReadable(r pool.Record) bool { return r.FSType != raw && !r.Spec.Encrypted() }

// build leaves a draft whose filesystem is clean, and fills it. The draft may have holes, and is not flushed.
func (x *restoration) build(ctx context.Context) error {
	if err := discardDraft(ctx, x.entry); err != nil {
		return err
	}
	if err := x.entry.Pool.Mark(ctx); err != nil {
		return err
	}
	switch err := x.fill(ctx); {
	case err != nil:
		return err
	case isReadable(x.record):
		return x.adaptFilesystem(ctx)
	case x.record.Spec.Encrypted() && x.original != "":
		return keepPassphrases(ctx, x.entry.Draft(), x.original, x.key)
	}
	return nil
}

// fill gives the draft its size and the snapshot's bytes.
func (x *restoration) fill(ctx context.Context) error {
	snapshot, err := os.Open(x.from)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	info, err := snapshot.Stat()
	if err != nil {
		return err
	}
	draft, err := os.OpenFile(x.entry.Draft(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer draft.Close()
	filesystem.OverwriteInPlace(draft)
	size, shares := max(info.Size(), lengthOf(x.record)), extent.CanShare(snapshot, draft)
	if err := x.reserve(ctx, snapshot, size, shares); err != nil {
		return err
	}
	if err := draft.Truncate(size); err != nil {
		return err
	}
	if shares {
		err = extent.Follow(snapshot, draft).Finish(ctx)
	} else {
		err = extent.CopyData(ctx, snapshot, draft)
	}
	if err != nil || x.record.FSType != filesystem.Btrfs || !isReadable(x.record) {
		return err
	}
	return filesystem.RenewBtrfsUUID(draft)
}

// reserve makes sure of the space that the draft will take.
func (x *restoration) reserve(ctx context.Context, snapshot *os.File, size int64, shares bool) (err error) {
	p, thin := x.entry.Pool, x.record.Thin
	switch {
	case shares && x.isNewVolume:
		if err := p.Fits(size, thin); err != nil {
			return err
		}
		x.sharing, err = x.entry.BeginSharing(ctx, size, thin)
		return err
	case shares:
		return nil
	case x.isNewVolume && !thin:
		return p.Extend(ctx, x.entry.Draft(), size, thin)
	}
	bytes, err := extent.DataBytes(snapshot)
	if err == nil {
		err = p.FitsCopy(bytes)
	}
	if err != nil || !x.isNewVolume {
		return err
	}
	return p.Extend(ctx, x.entry.Draft(), size, thin)
}

// adaptFilesystem mounts the draft, which replays its log, and has the filesystem fill it. A new volume also gets a
// UUID of its own.
func (x *restoration) adaptFilesystem(ctx context.Context) error {
	e, r := x.entry, x.record
	grow := filesystem.Grow
	if r.Spec.IsView() {
		grow = func(string, string) error { return nil }
	}
	err := withDraftMounted(e, r, nil, grow)
	if errors.Is(err, filesystem.ErrNeedsUnmount) {
		err = withAttached(e.Draft(), func(device string) error { return filesystem.GrowUnmounted(ctx, device) })
		if err == nil {
			err = withDraftMounted(e, r, nil, func(top, _ string) error {
				filesystem.RemoveLostFound(top)
				return nil
			})
		}
	}
	if err != nil {
		return fmt.Errorf("prepare the copy of the snapshot's filesystem: %w", err)
	}
	if !x.isNewVolume || r.FSType == filesystem.Btrfs { // Btrfs got its UUID before it was mounted.
		return nil
	}
	return withAttached(e.Draft(), func(device string) error { return filesystem.RenewUUID(ctx, r.FSType, device) })
}

// PrepareRollback implements volume.Snapshotter. It also serves a volume whose image has been lost.
func (d *Driver) PrepareRollback(ctx context.Context, v *volume.Volume, s *volume.Snapshot) error {
	e, r, from, err := d.BeginRollback(v, s)
	if err != nil {
		return err
	}
	if err := release(ctx, e.Image(), v.Device); err != nil {
		return err
	}
	x := &restoration{entry: e, record: r, from: from, key: d.keyAtHand(v, r)}
	if isImport := s.TemporaryFor != ""; !isImport { // A replica follows its source's changes of passphrase.
		x.original = e.Image()
	}
	if err := x.build(ctx); err != nil {
		return pooled.ExplainFull(e.Pool, err)
	}
	if x.key != nil && errors.Is(d.checkKeyFile(ctx, v, r, e.Draft()), crypt.ErrWrongKey) {
		v.Journal.Note("KeyChanged", fmt.Sprintf("%s does not open its new contents, which may have another "+
			"passphrase; name that with `berth volume rekey %s --key-file PATH`", x.key.origin, nameOf(v, r)))
	}
	// The draft's name must be durable too, since a missing draft means that the rollback is done.
	if err := durable.Sync(e.Draft()); err != nil {
		return err
	}
	return durable.Sync(e.Pool.Path)
}

// CommitRollback implements volume.Snapshotter.
func (d *Driver) CommitRollback(ctx context.Context, v *volume.Volume, _ volume.SnapshotID) error {
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	r, err := e.ReadRecord()
	if err != nil {
		return err
	} else if renamedAlready := !pool.Exists(e.Draft()); renamedAlready {
		return durable.Sync(e.Pool.Path)
	}
	if err := release(ctx, e.Image(), v.Device); err != nil {
		return err
	}
	if e.Pool.MayShare() {
		sharing, err := e.BeginReplacing(ctx, lengthOf(r), r.Thin)
		if err != nil {
			return err
		}
		defer sharing.End(ctx)
	}
	return e.ReplaceImage(ctx, r.Thin)
}

// AbortRollback implements volume.Snapshotter.
func (d *Driver) AbortRollback(ctx context.Context, v *volume.Volume) error {
	e, err := d.Locate(v)
	if err != nil {
		return err
	}
	return discardDraft(ctx, e)
}
