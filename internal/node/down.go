package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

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
		if was.Covered {
			if err := mount.Unmount(was.Target); err != nil {
				return err
			}
		}
		if err := d.Unpublish(ctx, v, was.Use); err != nil {
			return err
		}
		if was.Bare { // even if a mended driver has mounted over it since
			return j.m.rescue(v, was.Target)
		} else if was.Publish.Mounted {
			return mount.Remove(was.Target)
		}
		return tree.Remove(ctx, was.Target) // files that a driver put there go with the pod
	})
	if err == nil {
		u.Publish, u.Covered, u.Bare = store.Step{}, false, false
	}
	return err
}

func (j *job) unstage(ctx context.Context) error {
	if j.Stage.Progress == store.Undone {
		return nil
	}
	if staged, _ := mount.Is(j.m.StagePath(j.Spec)); staged && j.Inherited {
		points, err := mount.Elsewhere(j.m.StagePath(j.Spec))
		points = slices.DeleteFunc(points, func(point string) bool { return point == j.Facts.Mirror })
		if len(points) > 0 {
			err = volume.Errorf(volume.ErrInUse, "it is mounted at %s, for a pod that is not on record; stop what uses that, and unmount it", points[0])
		}
		if err != nil {
			j.Problem = err.Error()
			return err
		}
	}
	j.Stage.Progress, j.Inherited = store.Uncertain, false
	err := do(ctx, j, stepUnstage, func(ctx context.Context, d volume.Stager, v *volume.Volume) error { return d.Unstage(ctx, v) })
	if err == nil {
		j.Stage, j.Link, j.Facts.Context = store.Step{}, store.LinkSound, ""
	}
	return err
}

func (j *job) detach(ctx context.Context) error {
	if j.Attach == store.Undone {
		return nil
	}
	j.Attach = store.Uncertain
	err := do(ctx, j, stepDetach, func(ctx context.Context, d volume.Attacher, v *volume.Volume) error { return d.Detach(ctx, v) })
	if errors.Is(err, unix.EBUSY) && j.sharesAttachment() {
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
	others, _ := j.m.Store.Volumes() // without them it waits
	return j.Facts.Convention == volume.Legacy && j.Facts.DriveID != "" && slices.ContainsFunc(others, func(other *store.Volume) bool {
		return other.Spec.ID != j.Spec.ID && other.Plan.Driver == j.Plan.Driver && other.Facts.DriveID == j.Facts.DriveID && other.Attach == store.Done && other.Needed()
	})
}

// idle takes down a volume that has no user, and fails for one that has.
func (j *job) idle(ctx context.Context) error {
	for _, u := range j.Uses {
		if !u.Released && u.Hold != "" {
			return volume.Errorf(volume.ErrInUse, "volume %s is still %s for Kubernetes", j.Spec.ID, u.Hold)
		} else if !u.Released {
			return volume.Errorf(volume.ErrInUse, "volume %s is in use by pod %s; delete the pod first", j.Spec.ID, u.Pod)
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
	if j.Provision != store.Undone || j.Spec.MustExist && j.Plan.Provision {
		j.Deleting, j.Provision = true, store.Uncertain
		if err := do(ctx, j, stepDelete, func(ctx context.Context, d volume.Provisioner, v *volume.Volume) error { return d.Delete(ctx, v) }); err != nil {
			return err
		}
	}
	return j.forget()
}
