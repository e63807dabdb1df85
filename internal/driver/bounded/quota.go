package bounded

import (
	"cmp"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// Quota is the driver for layout: quota. A volume is a directory of its pool,
// under a quota. It is complete once it has its record.
type Quota struct {
	device.Bound
	pools
}

// NewQuota returns that driver for a node.
func NewQuota(cfg *config.Config) *Quota { return &Quota{pools: pools{cfg}} }

// quotaFor leaves room for directories and for the filesystem's own blocks, which count too.
func quotaFor(capacity int64) int64 { return roundUp(capacity+capacity/50+2*mib, mib) }

// Plan implements volume.Driver.
func (q *Quota) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	o, err := parse(spec)
	if err != nil {
		return volume.Plan{}, err
	} else if spec.Block || spec.FSType != "" {
		return volume.Plan{}, volume.BadOption(
			"layout",
			"a quota volume is a directory of the pool's filesystem, so it takes no fsType or volumeMode Block",
		)
	}
	pool, err := FindPool(q.cfg, o.pool)
	// A subvolume shows its whole filesystem's figures.
	var st unix.Statfs_t
	stats := unix.Statfs(pool.nearest(), &st) == nil && st.Type != unix.BTRFS_SUPER_MAGIC
	return volume.Plan{
		Provision: true,
		Stage:     true,
		Grow:      true,
		FSGroup:   true,
		Relabel:   true,
		Stats:     stats,
		Size:      o.size,
		Linger:    o.linger,
	}, err
}

// find returns a complete volume, on a pool that would hold it to its limit.
func (q *Quota) find(v *volume.Volume) (files, Record, error) {
	f, err := q.locate(v)
	if err != nil {
		return f, Record{}, err
	}
	if err := present(f.directory()); err != nil {
		return f, Record{}, err
	}
	r, err := f.read()
	return f, r, cmp.Or(err, f.pool.enforces())
}

func (p Pool) enforces() error {
	if err := quota.Check(p.nearest()); err != nil {
		return volume.Errorf(volume.ErrRefused, "pool %s (%s) cannot have layout: quota: %w", p.Name, p.Path, err)
	}
	return nil
}

// fits refuses more than the pool has free just now. Nothing is set aside.
func (p Pool) fits(more int64, thin bool) error {
	space, err := p.space()
	if err == nil && !thin && more > space.Free {
		return p.noRoom(space, more)
	}
	return err
}

// Provision implements volume.Provisioner.
func (q *Quota) Provision(ctx context.Context, v *volume.Volume) error {
	o, err := parse(v.Spec)
	if err != nil {
		return err
	}
	f, err := q.locate(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	v.Pool = f.pool.Name
	if exists(f.record()) || v.MustExist {
		_, r, err := q.find(v)
		v.Capacity = r.Capacity
		return err
	}
	if err := cmp.Or(f.pool.enforces(), f.pool.fits(quotaFor(o.size), o.thin)); err != nil {
		return err
	}
	held, err := f.pool.lock(ctx)
	if err != nil {
		return err
	}
	err = quota.Make(ctx, f.directory())
	held.Release()
	if err != nil {
		return err
	}
	if err := os.Chmod(f.directory(), 0o777); err != nil {
		return err
	}
	v.Capacity = o.size
	return f.limit(Record{Version: recordVersion, Capacity: o.size, Thin: o.thin, Spec: v.Spec})
}

func (f files) limit(r Record) error {
	if err := quota.Limit(f.directory(), quotaFor(r.Capacity)); err != nil {
		return err
	}
	if err := durable.SyncFilesystem(f.directory()); err != nil {
		return err
	}
	return f.write(r)
}

// Delete implements volume.Provisioner.
func (q *Quota) Delete(ctx context.Context, v *volume.Volume) error {
	f, err := q.locate(v)
	if err != nil || !exists(f.pool.Path) {
		return volume.Untouched(err)
	}
	if exists(f.directory()) {
		if err := mount.ProveUnused(f.directory()); err != nil {
			return volume.Untouched(err)
		}
	}
	// On btrfs even deleting needs room. Where this fails, there was no limit to lift.
	_ = quota.Limit(f.directory(), 0)
	if err := tree.Remove(ctx, f.directory()); err != nil {
		return err
	}
	if err := removeFiles(f.record(), durable.Draft(f.record())); err != nil {
		return err
	}
	return durable.Sync(f.pool.Path)
}

// Stage implements volume.Stager.
func (q *Quota) Stage(_ context.Context, v *volume.Volume, _ volume.Use) error {
	f, r, err := q.find(v)
	if err != nil {
		return err
	}
	f.noteClaim(v, r)
	// Turning a pool's quotas off and on again drops its limits.
	// A copy has no quota group. Its data stays within reach, and Inspect reports the loss.
	err = quota.Limit(f.directory(), quotaFor(r.Capacity))
	if err != nil && !errors.Is(err, unix.EROFS) && !errors.Is(err, quota.ErrNoGroup) {
		return err
	}
	if err := mount.Ensure(f.directory(), v.StagePath, v.ReadOnly); err != nil {
		return err
	}
	if err := mount.SetFlags(v.StagePath, append([]string{"nosuid", "nodev"}, v.MountOptions...)); err != nil {
		return err
	}
	return q.mirror(v)
}

// Unstage implements volume.Stager.
func (*Quota) Unstage(ctx context.Context, v *volume.Volume) error {
	return unstage(ctx, v)
}

// Storage implements volume.Wipeable.
func (q *Quota) Storage(_ context.Context, v *volume.Volume) (string, error) {
	f, _, err := q.find(v)
	return f.directory(), err
}

// GrowDevice implements volume.Grower. Raising the limit is all that there is to do.
func (q *Quota) GrowDevice(_ context.Context, v *volume.Volume, size int64) error {
	f, r, err := q.find(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	if err := f.pool.fits(size-r.Capacity, r.Thin); err != nil {
		return err
	}
	r.Capacity = max(r.Capacity, size)
	if err := f.limit(r); !errors.Is(err, quota.ErrNoGroup) {
		return err
	}
	return f.write(r) // the limit is this one once it can be set again
}

// GrowFilesystem implements volume.Grower.
func (*Quota) GrowFilesystem(context.Context, *volume.Volume, string, int64) error { return nil }

// GrowUnmounted implements volume.Grower.
func (*Quota) GrowUnmounted(context.Context, *volume.Volume) error { return nil }
