package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// settle undoes whatever nobody wants any more.
func (j *job) settle(ctx context.Context) error {
	var errs []error
	for _, u := range slices.Clone(j.Uses) {
		if u.Released {
			errs = append(errs, j.drop(ctx, u))
		}
	}
	if j.Needed() {
		return errors.Join(errs...)
	}
	if j.Lingers() {
		return j.stage(ctx, volume.Use{}) // after a reboot, the data and its mirror come back
	}
	if err := j.unstage(ctx); err != nil || len(j.Uses) > 0 {
		return err
	}
	if err := j.detach(ctx); err != nil {
		return err
	}
	// A power cut can bring back mount points that had been removed.
	for _, dir := range []string{j.m.growPath(j.Spec.ID), j.m.StagePath(j.Spec), j.m.volumeDir(j.Spec.ID)} {
		_ = unix.Rmdir(dir)
	}
	if j.Spec.Pod != nil || j.Deleting {
		return j.destroy(ctx)
	}
	return nil
}

// drop undoes a use, and takes it off the record.
func (j *job) drop(ctx context.Context, u *store.Use) error {
	if u.Publish.Progress != store.Undone {
		if err := j.unpublish(ctx, u); err != nil {
			return err
		}
	}
	j.Uses = slices.DeleteFunc(j.Uses, func(other *store.Use) bool { return other == u })
	if len(j.Uses) == 0 && j.Served && j.Plan.Linger > 0 {
		j.Expires = time.Now().Add(j.Plan.Linger)
	}
	return nil
}

func (j *job) unpublish(ctx context.Context, u *store.Use) error {
	u.Publish.Progress = store.Uncertain
	was := *u
	err := do(ctx, j, stepUnpublish, func(ctx context.Context, d volume.Driver, v *volume.Volume) error {
		return j.m.takeAway(ctx, v, &was, func(use volume.Use) error { return d.Unpublish(ctx, v, use) })
	})
	err = j.overrule(ctx, stepUnpublish, err, func(ctx context.Context, v *volume.Volume) error {
		return j.m.takeAway(ctx, v, &was, func(use volume.Use) error { return mount.Unmount(use.Target) })
	})
	if err == nil {
		u.Publish, u.Covered, u.Bare = store.Step{}, false, false
	}
	return err
}

// takeAway removes the engine's own mounts of a use, has unmount remove the driver's,
// and removes the directories.
func (m *Manager) takeAway(ctx context.Context, v *volume.Volume, u *store.Use, unmount func(volume.Use) error) error {
	use := u.Use
	use.Target = u.Dir()
	if u.DriverDir != "" {
		if err := mount.Remove(u.Target); err != nil {
			return err
		}
		defer removeParents(u.DriverDir)
	}
	if u.Covered {
		if err := mount.Unmount(use.Target); err != nil {
			return err
		}
	}
	if err := unmount(use); err != nil {
		return err
	}
	if u.Bare { // even if a mended driver has mounted over it since
		return m.rescue(v, use.Target)
	} else if u.Publish.Mounted {
		return mount.Remove(use.Target)
	}
	return tree.Remove(ctx, use.Target) // files that a driver put there go with the pod
}

func (j *job) unstage(ctx context.Context) error {
	if j.Stage.Progress == store.Undone {
		return nil
	}
	staged, _ := mount.Is(j.m.StagePath(j.Spec))
	if staged {
		if err := j.lastLook(); err != nil {
			j.Problem = err.Error()
			return err
		}
	}
	j.Stage.Progress, j.Inherited = store.Uncertain, false
	err := do(ctx, j, stepUnstage, func(ctx context.Context, d volume.Stager, v *volume.Volume) error {
		// A frozen filesystem would keep its device, with no mount left through which to thaw it.
		if ownFilesystem := staged && v.Device != "" && !v.Block; ownFilesystem && filesystem.Thaw(v.StagePath) {
			v.Journal.Note("Thawed", "its filesystem was frozen, and was thawed to unmount it; "+
				"a copy that was being made of it is not consistent")
		}
		return d.Unstage(ctx, v)
	})
	err = j.overrule(ctx, stepUnstage, err, func(_ context.Context, v *volume.Volume) error {
		return mount.Remove(v.StagePath)
	})
	if err == nil {
		j.Stage, j.Link, j.Facts.Context = store.Step{}, store.LinkSound, ""
		j.Reported = slices.DeleteFunc(j.Reported, FaultReason.Broken) // those were faults of the mount
	}
	return err
}

// lastLook records how full a staged volume is, and fails if it must not be unmounted.
func (j *job) lastLook() error {
	if j.Inherited {
		points, err := mount.Elsewhere(j.m.StagePath(j.Spec))
		points = slices.DeleteFunc(points, func(point string) bool { return point == j.Facts.Mirror })
		if len(points) > 0 {
			return volume.Errorf(volume.ErrInUse, "it is mounted at %s, for a pod that is not on record; "+
				"stop what uses that, and unmount it", points[0])
		} else if err != nil {
			return err
		}
	}
	if keptOnNode := j.Plan.OnNode && j.Spec.Pod == nil; !keptOnNode {
		return nil
	}
	health := j.m.examine(j.Volume, nil)
	j.report(health)
	j.LastUsage = health.Usage
	reason := lastCopy(health, j.Facts.Device)
	if reason == "" || j.force == ForceData {
		return nil
	}
	return volume.Errorf(volume.ErrInUse, "it stays mounted, because %s; to give the data up, "+
		"delete its claim with --force", reason)
}

// lastCopy says why a volume's mount may be the last copy of its data, or returns "".
func lastCopy(health volume.Health, device string) string {
	if health.Has(volume.FaultImageDeleted) {
		return health.Faults[0].Message
	}
	// A look that timed out has found nothing. The loop device can tell without asking the pool.
	if image, deleted := loop.Backing(device); deleted && health.Has(volume.FaultNoAnswer) {
		return image + " was deleted while the volume was mounted, and its pool does not answer"
	}
	return ""
}

func (j *job) detach(ctx context.Context) error {
	if j.Attach == store.Undone {
		return nil
	}
	j.Attach = store.Uncertain
	err := do(
		ctx,
		j,
		stepDetach,
		func(ctx context.Context, d volume.Attacher, v *volume.Volume) error { return d.Detach(ctx, v) },
	)
	if errors.Is(err, volume.ErrForeign) || errors.Is(err, unix.EBUSY) && j.sharesAttachment() {
		err = nil
	}
	if err == nil {
		j.Attach, j.Facts.StagedReadOnly = store.Undone, false
	}
	return err
}

// sharesAttachment reports whether another volume in use has the same device, from a
// driver that detaches by device. The last of them to go detaches it.
func (j *job) sharesAttachment() bool {
	others, err := j.m.Store.Volumes()
	if err != nil || j.Facts.Convention != volume.Legacy || j.Facts.DriveID == "" {
		return false // so that it waits
	}
	return slices.ContainsFunc(others, func(other *store.Volume) bool {
		sameDrive := other.Spec.ID != j.Spec.ID && other.Plan.Driver == j.Plan.Driver &&
			other.Facts.DriveID == j.Facts.DriveID
		return sameDrive && other.Attach == store.Done && other.Needed()
	})
}

// idle takes down a volume that has no user, and fails for one that has.
func (j *job) idle(ctx context.Context) error {
	for _, u := range j.Uses {
		if !u.Released && u.Hold != "" {
			return volume.Errorf(volume.ErrInUse, "volume %s is still %s for Kubernetes", j.Spec.ID, u.Hold)
		} else if !u.Released {
			return volume.Errorf(
				volume.ErrInUse,
				"volume %s is in use by pod %s; delete the pod first",
				j.Spec.ID,
				u.Pod,
			)
		}
	}
	if err := j.settle(ctx); err != nil || j.gone || !j.Lingers() {
		return err
	}
	j.Deleting = true
	return j.settle(ctx)
}

// destroy deletes a volume that is down.
func (j *job) destroy(ctx context.Context) error {
	if j.Provision == store.Undone && (!j.Spec.MustExist || !j.Plan.Provision) {
		return j.forget()
	}
	j.Deleting, j.Provision = true, store.Uncertain
	err := j.erase(func() error {
		return do(ctx, j, stepDelete, func(ctx context.Context, d volume.Provisioner, v *volume.Volume) error {
			return d.Delete(ctx, v)
		})
	})
	if errors.Is(err, volume.ErrForeign) && (j.Spec.Pod != nil || j.force == ForceData) {
		j.event(false, "Forgotten", "its data stays: "+err.Error())
	} else if err != nil {
		return err
	}
	return j.forget()
}

// erase runs a wipe or a deletion. Unless that fails before it has begun, the volume is
// on record as partly erased from then on, also after a crash.
func (j *job) erase(f func() error) error {
	before := j.PartlyErased
	j.PartlyErased = j.Served || j.Spec.MustExist || !j.Plan.Provision // otherwise it never held data
	if !j.Deleting {                                                   // a deletion's step saves the record
		if err := j.save(); err != nil {
			return err
		}
	}
	err := f()
	if errors.Is(err, volume.ErrUntouched) || errors.Is(err, volume.ErrRefused) {
		j.PartlyErased = before
	}
	return err
}
