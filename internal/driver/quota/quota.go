// Package quota is the driver of size-limited volumes with the option layout: quota. A volume is a directory in a pool,
// and the pool's filesystem enforces its limit. Its record is written last, so a volume that has one is fully
// provisioned.
package quota

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/pooled"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/mount"
	fsquota "github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the quota driver.
type Driver struct{ pooled.Base }

// New returns the driver for a node.
func New(cfg *config.Config) *Driver { return &Driver{pooled.Base{Config: cfg}} }

// SpaceNeeded returns the limit for a volume of the given capacity. It leaves room for directories and for the
// filesystem's own blocks, which count against the limit too.
func SpaceNeeded(capacity int64) int64 {
	return volume.RoundUp(capacity+capacity/50+2*volume.MiB, volume.MiB)
}

// Plan implements volume.Driver.
func (d *Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	o, err := pooled.Parse(spec)
	if err != nil {
		return volume.Plan{}, err
	} else if spec.Block || spec.FSType != "" {
		return volume.Plan{}, volume.BadOption("layout",
			"a quota volume is a directory of the pool's filesystem, so it takes no fsType or volumeMode Block")
	}
	for _, option := range o.MountOptions {
		if !mount.AppliesToDirectory(option) {
			return volume.Plan{}, volume.BadOption(volume.OptionMountOptions,
				"%q is for a filesystem, and a quota volume is only a directory of its pool", option)
		}
	}
	p, err := pool.Find(d.Config, o.Pool)
	// On btrfs, statfs gives the figures of the whole filesystem, not those of the volume.
	var st unix.Statfs_t
	stats := unix.Statfs(p.NearestDir(), &st) == nil && st.Type != unix.BTRFS_SUPER_MAGIC
	return volume.Plan{
		OnNode:    true,
		Provision: true,
		Stage:     true,
		Grow:      true,
		FSGroup:   true,
		Relabel:   true,
		Stats:     stats,
		Size:      o.Size,
		Linger:    o.Linger,
	}, err
}

// find returns a fully provisioned volume. It fails if the pool does not enforce quotas.
func (d *Driver) find(v *volume.Volume) (pool.Entry, pool.Record, error) {
	e, r, err := d.Find(v, pool.LayoutQuota)
	if err != nil {
		return e, r, err
	}
	return e, r, checkEnforced(e.Pool)
}

func checkEnforced(p pool.Pool) error {
	if err := fsquota.Check(p.NearestDir()); err != nil {
		return volume.Errorf(volume.ErrRefused, "pool %s (%s) cannot have layout: quota: %w", p.Name, p.Path, err)
	}
	return nil
}

// Provision implements volume.Provisioner.
func (d *Driver) Provision(ctx context.Context, v *volume.Volume) error {
	o, err := pooled.Parse(v.Spec)
	if err != nil {
		return err
	}
	e, err := d.Locate(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	v.Pool = e.Pool.Name
	if pool.Exists(e.RecordPath()) || v.MustExist {
		_, r, err := d.find(v)
		v.Capacity = r.Capacity
		return err
	}
	if err := checkEnforced(e.Pool); err != nil {
		return err
	}
	if err := e.Pool.Fits(SpaceNeeded(o.Size), o.Thin); err != nil {
		return err
	}
	if err := makeDirectory(ctx, e.Pool, e.Directory()); err != nil {
		return err
	}
	if err := o.Ownership.Apply(e.Directory()); err != nil {
		return err
	}
	v.Capacity = o.Size
	return applyLimit(e, pool.Record{Capacity: o.Size, Thin: o.Thin, Spec: v.Spec})
}

// makeDirectory creates a directory that has a quota group of its own.
func makeDirectory(ctx context.Context, p pool.Pool, path string) error {
	held, err := p.Lock(ctx)
	if err != nil {
		return err
	}
	defer held.Release()
	return fsquota.Make(ctx, path)
}

func applyLimit(e pool.Entry, r pool.Record) error {
	if err := fsquota.Limit(e.Directory(), SpaceNeeded(r.Capacity)); err != nil {
		return err
	}
	if err := durable.SyncFilesystem(e.Directory()); err != nil {
		return err
	}
	return e.WriteRecord(r)
}

// Delete implements volume.Provisioner.
func (d *Driver) Delete(ctx context.Context, v *volume.Volume) error {
	e, err := d.Locate(v)
	if err != nil || !pool.Exists(e.Pool.Path) {
		return volume.Untouched(err)
	}
	if pool.Exists(e.Directory()) {
		if err := mount.ProveUnused(e.Directory()); err != nil {
			return volume.Untouched(err)
		}
	}
	if err := pooled.DiscardDrafts(ctx, e); err != nil {
		return volume.Untouched(err)
	}
	// Lift the limit first, because on btrfs even deleting needs space. If this fails, there was no limit to lift.
	_ = fsquota.Limit(e.Directory(), 0)
	if err := tree.Remove(ctx, e.Directory()); err != nil {
		return err
	}
	err = pool.Remove(e.RecordPath(), durable.Draft(e.RecordPath()), e.Seal(), durable.Draft(e.Seal()))
	if err != nil {
		return err
	}
	return durable.Sync(e.Pool.Path)
}

// Stage implements volume.Stager.
func (d *Driver) Stage(_ context.Context, v *volume.Volume, _ volume.Use) error {
	e, r, err := d.find(v)
	if err == nil {
		err = pooled.CheckUnsealed(e)
	}
	if err != nil {
		return err
	}
	pooled.UpdateClaim(e, v, r)
	// Set the limit again, because turning a pool's quotas off and on drops it. A copied directory has no quota group.
	// It is mounted anyway, so that its data stays accessible, and Inspect reports the missing limit.
	err = fsquota.Limit(e.Directory(), SpaceNeeded(r.Capacity))
	if err != nil && !errors.Is(err, unix.EROFS) && !errors.Is(err, fsquota.ErrNoGroup) {
		return err
	}
	if err := mount.Ensure(e.Directory(), v.StagePath, v.ReadOnly); err != nil {
		return err
	}
	pooled.AddMountOptions(v, r)
	if err := mount.SetFlags(v.StagePath, append([]string{"nosuid", "nodev"}, v.MountOptions...)); err != nil {
		return err
	}
	return d.Mirror(v)
}

// Unstage implements volume.Stager.
func (*Driver) Unstage(ctx context.Context, v *volume.Volume) error {
	return pooled.Unstage(ctx, v)
}

// Storage implements volume.Wipeable.
func (d *Driver) Storage(_ context.Context, v *volume.Volume) (string, error) {
	e, _, err := d.find(v)
	return e.Directory(), err
}

// GrowDevice implements volume.Grower. Raising the limit is all that there is to do.
func (d *Driver) GrowDevice(_ context.Context, v *volume.Volume, size int64) error {
	e, r, err := d.find(v)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	if err := e.Pool.Fits(size-r.Capacity, r.Thin); err != nil {
		return err
	}
	r.Capacity = max(r.Capacity, size)
	if err := applyLimit(e, r); !errors.Is(err, fsquota.ErrNoGroup) {
		return err
	}
	return e.WriteRecord(r) // Repair applies the recorded limit once the directory has a quota group again.
}

// GrowFilesystem implements volume.Grower.
func (*Driver) GrowFilesystem(context.Context, *volume.Volume, string, int64) error { return nil }

// GrowUnmounted implements volume.Grower.
func (*Driver) GrowUnmounted(context.Context, *volume.Volume) error { return nil }
