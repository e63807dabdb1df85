package pooled

import (
	"context"
	"fmt"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the steps of a move between pools that are the same for an image and for a directory.

// LocateSpare finds a volume's place in a pool that it is not in. It fails if that pool is not there.
func (b Base) LocateSpare(v *volume.Volume, name string) (pool.Entry, error) {
	p, err := pool.Find(b.Config, name)
	if err != nil {
		return pool.Entry{}, err
	}
	if own, err := pool.Find(b.Config, v.Pool); err == nil && (own.Name == name || rootdir.Same(own.Path, p.Path)) {
		return pool.Entry{}, volume.Errorf(volume.ErrInvalid, "pool %s is the directory that holds the volume", name)
	}
	return pool.Entry{Pool: p, ID: v.ID}, p.Check()
}

// Describe implements volume.Mover for a directory.
func (b Base) Describe(v *volume.Volume) (volume.Shape, error) {
	e, r, err := b.Find(v, pool.LayoutOf(v.Spec))
	return volume.Shape{
		Spec: r.Spec, FSType: string(r.FSType), Capacity: r.Capacity, Thin: r.Thin,
		Protected: pool.Exists(e.ProtectionMark()),
	}, err
}

// CommitMove implements volume.Mover.
func (b Base) CommitMove(v *volume.Volume, name string, s volume.Shape) error {
	to, err := b.LocateSpare(v, name)
	if err != nil {
		return err
	}
	r := pool.Record{FSType: filesystem.Type(s.FSType), Capacity: s.Capacity, Thin: s.Thin, Spec: s.Spec}
	if pool.NameFor(r.Spec) != name {
		r.Spec = pool.Relocated(r.Spec, name)
	}
	if err := to.WriteRecord(r); err != nil {
		return ExplainFull(to.Pool, err)
	}
	if err := setMark(to.ProtectionMark(), s.Protected); err != nil {
		return ExplainFull(to.Pool, err)
	}
	data := to.Data(pool.LayoutOf(v.Spec))
	if renamedAlready := !pool.Exists(to.Draft()) && pool.Exists(data); renamedAlready {
		return durable.Sync(to.Pool.Path)
	}
	return durable.Rename(to.Draft(), data)
}

// RetireCopy implements volume.Mover.
func (b Base) RetireCopy(_ context.Context, v *volume.Volume, name string) (string, error) {
	e, err := b.LocateSpare(v, name)
	if err != nil || !pool.Exists(e.Pool.Path) {
		return "", err
	}
	for _, path := range []string{e.Data(pool.LayoutOf(v.Spec)), e.Draft()} {
		if pool.Exists(path) && !pool.Exists(e.Replaced()) {
			err = durable.Rename(path, e.Replaced())
		}
		if err != nil {
			return "", err
		}
	}
	if data := e.Data(pool.LayoutOf(v.Spec)); pool.Exists(data) {
		return "", fmt.Errorf("%s is in the way of removing %s; remove it", e.Replaced(), data)
	}
	if err := pool.Remove(e.RecordPath(), durable.Draft(e.RecordPath()), e.ProtectionMark()); err != nil {
		return "", err
	}
	if !pool.Exists(e.Replaced()) {
		return "", nil
	}
	return e.Replaced(), nil
}

// DropCopy implements volume.Mover.
func (b Base) DropCopy(ctx context.Context, v *volume.Volume, name string) error {
	e, err := b.LocateSpare(v, name)
	if err != nil || !pool.Exists(e.Pool.Path) {
		return err
	}
	if err := DiscardDrafts(ctx, e); err != nil {
		return err
	}
	_ = e.Pool.Remeasure(ctx, e.ID) // After a failure the pool only offers too little for a while.
	return durable.Sync(e.Pool.Path)
}

// DiscardDrafts removes the draft and the replaced copy beside a volume, whether they are directories or files.
func DiscardDrafts(ctx context.Context, e pool.Entry) error {
	for _, path := range []string{e.Draft(), e.Replaced()} {
		_ = quota.Limit(path, 0) // This frees its project id. If it fails, there was no limit to lift.
		if err := quota.Remove(ctx, path); err != nil {
			return err
		}
	}
	return nil
}
