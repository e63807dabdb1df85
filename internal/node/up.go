package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// up takes every step that a use still needs.
func (j *job) up(ctx context.Context, u *store.Use) error {
	if u.Hold != "" {
		return j.hold(ctx, u)
	}
	if j.m.Live(u) && (!u.Publish.Mounted || !mount.Orphaned(u.Dir())) {
		return unfitFor(u.Use, j.m.examine(j.Volume, []*store.Use{u}))
	}
	// What kept the volume from going down may be an earlier pod's process.
	if u.Exclusive && len(j.Uses) == 1 && u.Publish.Progress == store.Undone && j.Stage.Progress == store.Uncertain {
		if err := j.unstage(ctx); err != nil {
			return fmt.Errorf("its access mode allows one pod, and: %w", err)
		}
	}
	if err := j.mount(ctx, u); err != nil {
		return err
	}
	if err := j.growOnMount(ctx, u); err != nil {
		return err
	}
	if err := j.own(ctx, u); err != nil {
		return err
	}
	u.Publish.Progress, u.Served, j.Served, j.Facts.Content = store.Done, true, true, volume.ContentUsed
	if j.PartlyErased { // an event has said so, and the user has taken the volume back all the same
		j.report(j.m.examine(j.Volume, nil))
		j.PartlyErased = false
		j.Reported = slices.DeleteFunc(j.Reported, func(r FaultReason) bool { return r == volume.FaultPartlyErased })
	}
	return nil
}

func (j *job) hold(ctx context.Context, u *store.Use) error {
	err := j.provision(ctx)
	if err == nil && u.Hold == volume.HoldAttached {
		err = j.attach(ctx, u.Use)
	} else if err == nil {
		err = j.stage(ctx, u.Use)
	}
	u.Served = u.Served || err == nil
	return err
}

// mount makes the volume appear at the use's target, and leaves the use uncertain.
func (j *job) mount(ctx context.Context, u *store.Use) error {
	if u.Publish.Progress != store.Undone {
		// What a failed call left mounted, or a dead daemon, must not pass for success.
		if mounted, err := mount.Is(u.Dir()); err != nil {
			return err
		} else if mounted || u.DriverDir != "" && shown(u.Target) {
			if err := j.unpublish(ctx, u); err != nil {
				return err
			}
		}
		u.Publish.Progress = store.Uncertain
	}
	if err := j.provision(ctx); err != nil {
		return err
	}
	if err := j.stage(ctx, u.Use); err != nil {
		return err
	}
	if err := j.ensureFit(ctx, u.Use); err != nil {
		return err
	}
	if err := j.compatible(u.Use); err != nil {
		return err
	}
	return j.publish(ctx, u)
}

func (j *job) provision(ctx context.Context) error {
	if !j.Plan.Provision || j.Provision == store.Done {
		return nil
	}
	before := j.Provision
	j.Provision = store.Uncertain
	err := do(
		ctx,
		j,
		stepProvision,
		func(ctx context.Context, d volume.Provisioner, v *volume.Volume) error { return d.Provision(ctx, v) },
	)
	if err == nil {
		j.Provision = store.Done
	} else if errors.Is(err, volume.ErrRefused) {
		j.Provision = before
	}
	return err
}

// stage attaches the volume and mounts it for the node, unless that still stands.
func (j *job) stage(ctx context.Context, use volume.Use) error {
	if !j.Plan.Stage {
		return nil
	}
	mounted, err := mount.Is(j.m.StagePath(j.Spec))
	if err != nil {
		return err
	}
	if j.Link == store.LinkStale && j.anyLive() {
		return errStale
	}
	sound := mounted && j.Stage.Mounted && j.Link != store.LinkStale && !mount.Orphaned(j.m.StagePath(j.Spec))
	if j.Stage.Progress == store.Done && (sound || !j.Stage.Mounted && j.anyLive()) {
		return nil
	}
	if mounted && !sound {
		if err := j.unstage(ctx); err != nil {
			return err
		}
	}
	if !sound {
		j.Link = store.LinkSound
		if err := j.attach(ctx, use); err != nil {
			return err
		}
		j.Facts.Context = ""
	}
	j.Stage, j.LastUsage = store.Step{Progress: store.Uncertain, Mounted: sound}, nil
	if err := do(ctx, j, stepStage, func(ctx context.Context, d volume.Stager, v *volume.Volume) error {
		if err := os.MkdirAll(filepath.Dir(v.StagePath), 0o700); err != nil {
			return err
		}
		return d.Stage(ctx, v, use)
	}); err != nil {
		return err
	}
	j.Stage.Progress = store.Done
	j.Stage.Device, _ = block.Number(j.Facts.Device) // it may have none
	j.Stage.Mounted, err = mount.Is(j.m.StagePath(j.Spec))
	return err
}

// attach is called again whenever the volume is staged anew: a reboot may have undone it.
func (j *job) attach(ctx context.Context, use volume.Use) error {
	if !j.Plan.Attach {
		return nil
	}
	first := j.Attach == store.Undone
	j.Attach = store.Uncertain
	if first && j.Spec.Pod != nil {
		// A driver knows what to detach only by name, so no two may share one.
		if err := j.saveAfter(func(tx store.Tx) error {
			taken, err := tx.NameTaken(j.Volume)
			j.Facts.Alias = ""
			if taken {
				j.Facts.Alias = j.Spec.Name + "-" + volume.Digest(8, string(j.Spec.ID))
			}
			return err
		}); err != nil {
			return err
		}
	}
	err := do(
		ctx,
		j,
		stepAttach,
		func(ctx context.Context, d volume.Attacher, v *volume.Volume) error { return d.Attach(ctx, v, use) },
	)
	if err != nil {
		return err
	}
	j.Attach = store.Done
	if j.Link == store.LinkLost {
		j.relink()
	}
	return nil
}

func (j *job) publish(ctx context.Context, u *store.Use) error {
	u.Publish, u.Covered = store.Step{Progress: store.Uncertain, Boot: bootID()}, false
	if u.DriverDir == "" && !u.Served { // a pod that an older Berth has served keeps its directory, also after a reboot
		u.DriverDir = j.driverDir(u.Use)
	}
	use := u.Use
	use.Target = u.Dir()
	err := do(ctx, j, stepPublish, func(ctx context.Context, d volume.Driver, v *volume.Volume) error {
		if err := os.MkdirAll(filepath.Dir(use.Target), 0o700); err != nil {
			return err
		}
		return d.Publish(ctx, v, use)
	})
	if err != nil {
		return err
	}
	if u.Publish.Mounted, err = mount.Is(u.Dir()); err != nil {
		return err
	}
	if !u.Publish.Mounted {
		if _, err := os.Lstat(u.Dir()); err != nil {
			return fmt.Errorf("driver %s reported success, but made nothing: %w", j.Plan.Driver, err)
		}
	}
	if u.Writable() && !j.Spec.ReadOnly {
		j.markBare(u)
	} else if err := j.seal(u); err != nil {
		return err
	}
	if u.DriverDir == "" {
		return nil
	}
	return show(u.DriverDir, u.Target)
}

// seal makes a use read-only, whether or not the driver saw to that.
func (j *job) seal(u *store.Use) error {
	if u.Publish.Mounted {
		return mount.SetReadOnly(u.Dir())
	}
	u.Covered = true
	if err := j.save(); err != nil {
		return err
	}
	return mount.Bind(u.Dir(), u.Dir(), true)
}

func (j *job) locate(ctx context.Context) (string, error) {
	path := new(string) // a stuck call may write it late
	if err := do(ctx, j, stepLocate, func(ctx context.Context, d volume.Wipeable, v *volume.Volume) (err error) {
		*path, err = d.Storage(ctx, v)
		return err
	}); err != nil {
		return "", err
	}
	return *path, nil
}
