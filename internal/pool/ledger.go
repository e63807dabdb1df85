package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/extent"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/volume"
)

// Overwriting a block that is shared with a snapshot or a clone takes a new one, so sharing voids the kernel's
// reservation. This file keeps the ledger, in which a pool notes how much each image may need for that reason.
//
// A figure is raised before blocks are shared. As the image is overwritten it needs less, so each figure is an upper
// bound, and measuring again can only lower it.

// A debt is what the pool's filesystem may have to give one image.
type debt struct {
	Bytes int64 `json:"bytes"`
	// Thin is set if nothing is promised to the image, because it or one of its snapshots is thin.
	Thin bool `json:"thin,omitempty"`
}

type ledger map[volume.ID]debt

const ledgerVersion = 1

type storedLedger struct {
	Version int    `json:"version"`
	Images  ledger `json:"images"`
}

func (p Pool) ledgerPath() string { return filepath.Join(p.Path, ".berth-shared") }

func (p Pool) readLedger() (ledger, error) {
	stored := storedLedger{Images: ledger{}}
	err := readVersioned(p.ledgerPath(), ledgerVersion, &stored)
	if errors.Is(err, fs.ErrNotExist) {
		return ledger{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w, or remove it and run `berth sync`", err)
	}
	return stored.Images, nil
}

// editLedger changes the ledger under the pool's lock. A pool in which nothing is shared has no such file.
func (p Pool) editLedger(ctx context.Context, edit func(ledger) error) error {
	held, err := p.Lock(ctx)
	if err != nil {
		return err
	}
	defer held.Release()
	if err := Remove(durable.Draft(p.ledgerPath())); err != nil { // An interrupted edit may have left that.
		return err
	}
	before, err := p.readLedger()
	if err != nil {
		return err
	}
	after := maps.Clone(before)
	if err := edit(after); err != nil || maps.Equal(before, after) {
		return err
	}
	if len(after) == 0 {
		return Remove(p.ledgerPath())
	}
	data, _ := json.Marshal(storedLedger{ledgerVersion, after}) // Plain data always encodes.
	return durable.WriteFile(p.ledgerPath(), append(data, '\n'), 0o600)
}

// sharingLock is held while an image's figure is raised for blocks that are not shared yet, and while it is lowered.
func (e Entry) sharingLock() string {
	return filepath.Join(e.Pool.root, "locks", "sharing."+string(e.ID))
}

// SharesBlocks reports whether the ledger has the image. If the ledger cannot be read, it is assumed to.
func (e Entry) SharesBlocks() bool {
	l, err := e.Pool.readLedger()
	return err != nil || l[e.ID] != debt{}
}

// A Sharing is the permission to share an image's blocks.
type Sharing struct {
	entry Entry
	held  *lock.Lock
	debt  debt
}

// BeginSharing sets bytes aside for overwriting an image's blocks, which are about to be shared. It fails with
// volume.ErrNoSpace if the pool could then not keep all of its promises. With thin, the image is promised nothing.
func (e Entry) BeginSharing(ctx context.Context, bytes int64, thin bool) (*Sharing, error) {
	return e.beginSharing(ctx, debt{bytes, thin}, e.checkCovered)
}

// BeginReplacing is BeginSharing for an image that takes the place of the entry's present one. It is never refused,
// since the new image needs only what the old one had or was promised.
func (e Entry) BeginReplacing(ctx context.Context, bytes int64, thin bool) (*Sharing, error) {
	return e.beginSharing(ctx, debt{bytes, thin}, func(ledger) error { return nil })
}

func (e Entry) beginSharing(ctx context.Context, d debt, check func(ledger) error) (*Sharing, error) {
	held, err := lock.Wait(ctx, e.sharingLock())
	if err != nil {
		return nil, err
	}
	if err := e.Pool.editLedger(ctx, func(l ledger) error {
		d.Bytes = max(d.Bytes, l[e.ID].Bytes)
		l[e.ID] = d
		return check(l)
	}); err != nil {
		held.Release()
		return nil, err
	}
	return &Sharing{e, held, d}, nil
}

// Confirm is called once the blocks are shared. More may have been written meanwhile than was set aside for, and it
// fails if the pool cannot cover that.
func (s *Sharing) Confirm(ctx context.Context) error {
	bytes, err := s.entry.measureShared()
	if err != nil || bytes <= s.debt.Bytes {
		return err
	}
	return s.entry.Pool.editLedger(ctx, func(l ledger) error {
		l[s.entry.ID] = debt{bytes, s.debt.Thin}
		return s.entry.checkCovered(l)
	})
}

// End lowers the image's figure to what is really shared. If that fails, the pool only offers too little for a while.
func (s *Sharing) End(ctx context.Context) {
	defer s.held.Release()
	_ = s.entry.remeasure(context.WithoutCancel(ctx), s.entry.Pool.thinlySnapshotted())
}

// overwriteUnit is how much XFS allocates around each write to a shared block.
const overwriteUnit = 128 << 10

// CostOfOverwriting returns the space that it can take to overwrite the picked extents, once they are shared. It
// includes the filesystem's own records of the new blocks.
func CostOfOverwriting(extents extent.Map, picked func(extent.Extent) bool) int64 {
	bytes := extents.Bytes(overwriteUnit, picked)
	return bytes + bytes/64
}

// measurements merges concurrent measurements of one image, as when all volumes are examined at once.
var measurements singleflight.Group

// measureShared returns what overwriting the image's shared blocks can take.
func (e Entry) measureShared() (int64, error) {
	image, err := os.Open(e.Image())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer image.Close()
	extents, err := extent.Read(image)
	if errors.Is(err, errors.ErrUnsupported) { // The pool has been copied to a filesystem that shares nothing.
		return 0, nil
	}
	return CostOfOverwriting(extents, extent.Extent.Shared), err
}

// lowered returns the ledger with the figures of this moment. It keeps those that cannot be measured now.
func (p Pool) lowered(l ledger) ledger {
	l = maps.Clone(l)
	for id, d := range l {
		e := Entry{p, id}
		if lock.Held(e.sharingLock()) {
			continue
		}
		measure := func() (any, error) { return e.measureShared() }
		if bytes, err, _ := measurements.Do(e.Image(), measure); err == nil {
			l[id] = debt{min(d.Bytes, bytes.(int64)), d.Thin}
		}
	}
	return l
}

// thinlySnapshotted tells, for each volume that has snapshots in the pool, whether one of those is thin.
func (p Pool) thinlySnapshotted() map[volume.ID]bool {
	snapshots, _ := p.Snapshots() // Without its record a snapshot counts as covered, which errs on the safe side.
	thin := map[volume.ID]bool{}
	for _, s := range snapshots {
		thin[s.Of.ID] = thin[s.Of.ID] || s.Thin
	}
	return thin
}

// remeasure stores the image's figure of this moment. The caller holds its sharingLock.
func (e Entry) remeasure(ctx context.Context, thinlySnapshotted map[volume.ID]bool) error {
	bytes, err := e.measureShared()
	if err != nil {
		return err
	}
	r, _ := e.ReadRecord() // Without its record an image counts as reserved, which errs on the safe side.
	return e.Pool.editLedger(ctx, func(l ledger) error {
		if l[e.ID] = (debt{bytes, r.Thin || thinlySnapshotted[e.ID]}); bytes == 0 {
			delete(l, e.ID)
		}
		return nil
	})
}

// Remeasure lowers the figures of the given images, after something that shared their blocks has gone.
func (p Pool) Remeasure(ctx context.Context, ids ...volume.ID) error {
	l, err := p.readLedger()
	if ids = slices.DeleteFunc(ids, func(id volume.ID) bool { return l[id] == debt{} }); len(ids) == 0 {
		return err
	}
	extent.AwaitDeletions(p.Path)
	return p.remeasure(ctx, ids, p.thinlySnapshotted())
}

// RemeasureAll brings all figures up to date, unless they are younger than maxAge. With a maxAge of 0 it also enters
// the images that have snapshots, and after the loss of the ledger those that have clones or are clones.
func (p Pool) RemeasureAll(ctx context.Context, maxAge time.Duration) error {
	info, err := os.Stat(p.ledgerPath())
	if maxAge > 0 && (err != nil || time.Since(info.ModTime()) < maxAge) || !p.MayShare() {
		return nil //nolint:nilerr // Nothing is shared in a pool that has no ledger.
	}
	if Exists(durable.Draft(p.ledgerPath())) {
		if err := p.editLedger(ctx, func(ledger) error { return nil }); err != nil {
			return err
		}
	}
	mayBeLost := info == nil
	l, err := p.readLedger()
	if err != nil {
		return err
	}
	_ = os.Chtimes(p.ledgerPath(), time.Time{}, time.Now()) // The figures may all stay as they are.
	thin := p.thinlySnapshotted()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(l)), maps.Keys(thin))
	if mayBeLost {
		ids = append(ids, p.clonesAndSources()...)
	}
	return p.remeasure(ctx, slices.Compact(slices.Sorted(slices.Values(ids))), thin)
}

func (p Pool) clonesAndSources() (ids []volume.ID) {
	found, _ := p.Contents(nil) // Adoption reports a record that cannot be read.
	for _, each := range found {
		if spec := each.Spec; spec.Source.Volume != "" {
			ids = append(ids, spec.ID, spec.Source.Volume)
		} else if !spec.Source.IsZero() && !spec.IsView() {
			ids = append(ids, spec.ID)
		}
	}
	return ids
}

func (p Pool) remeasure(ctx context.Context, ids []volume.ID, thinlySnapshotted map[volume.ID]bool) (failure error) {
	for _, id := range ids {
		e := Entry{p, id}
		held, err := lock.Try(e.sharingLock())
		if err == nil {
			err = e.remeasure(ctx, thinlySnapshotted)
			held.Release()
		}
		if !errors.Is(err, lock.ErrHeld) { // The lock's holder measures the image when it is done.
			failure = errors.Join(failure, err)
		}
	}
	return failure
}
