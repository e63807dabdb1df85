package node

import (
	"context"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// removeUse undoes a use, and takes it off the record.
func (j *job) removeUse(ctx context.Context, u *store.Use) error {
	if u.Publish.Progress != store.NotDone {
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
	if err := j.liftLimit(u); err != nil { // The unmount would otherwise flush at the limited rate.
		j.Problem = err.Error()
		return err
	}
	u.Publish.Progress = store.Uncertain
	before := *u
	err := runStep(ctx, j, stepUnpublish, func(ctx context.Context, d volume.Driver, v *volume.Volume) error {
		return j.m.unmountUse(ctx, v, &before, func(use volume.Use) error { return d.Unpublish(ctx, v, use) })
	})
	err = j.unmountWithoutDriver(ctx, stepUnpublish, err, func(ctx context.Context, v *volume.Volume) error {
		return j.m.unmountUse(ctx, v, &before, func(use volume.Use) error { return mount.Unmount(use.Target) })
	})
	if err == nil {
		u.Publish, u.ReadOnlyBind, u.Bare = store.Step{}, false, false
	}
	return err
}

// An unmounter removes the mount that a driver made for a use.
type unmounter func(volume.Use) error

// unmountUse removes the manager's own mounts of a use, has unmount remove the driver's mount, and removes the
// directories.
func (m *Manager) unmountUse(ctx context.Context, v *volume.Volume, u *store.Use, unmount unmounter) error {
	use := u.Use
	use.Target = u.Dir()
	if u.DriverDir != "" {
		if err := mount.Remove(u.Target); err != nil {
			return err
		}
		defer removeParents(u.DriverDir)
	}
	if u.ReadOnlyBind {
		if err := mount.Unmount(use.Target); err != nil {
			return err
		}
	}
	if err := unmount(use); err != nil {
		return err
	}
	if u.Bare { // This holds even if a repaired driver has mounted over the directory since.
		return m.rescue(v, use.Target)
	} else if u.Publish.Mounted {
		return mount.Remove(use.Target)
	}
	return tree.Remove(ctx, use.Target) // Files that a driver put there are removed with the pod.
}

func (j *job) unstage(ctx context.Context) error {
	if j.Stage.Progress == store.NotDone {
		return nil
	}
	staged, err := mount.Is(j.stagePath())
	if staged {
		err = j.checkBeforeUnstage()
	}
	if err != nil {
		j.Problem = err.Error()
		return err
	}
	j.Stage.Progress, j.FoundMounted = store.Uncertain, false
	err = runStep(ctx, j, stepUnstage, func(ctx context.Context, d volume.Stager, v *volume.Volume) error {
		// A frozen filesystem would keep its device, with no mount left through which to thaw it.
		if ownFilesystem := staged && v.Device != "" && !v.Block; ownFilesystem && freeze.Thaw(v.StagePath) {
			v.Journal.Note("Thawed", "its filesystem was frozen, and was thawed to unmount it; "+
				"a copy that was being made of it is not consistent")
		}
		return d.Unstage(ctx, v)
	})
	err = j.unmountWithoutDriver(ctx, stepUnstage, err, func(_ context.Context, v *volume.Volume) error {
		return mount.Remove(v.StagePath)
	})
	if err == nil {
		j.Stage, j.Connection, j.DriverState.SELinuxLabel = store.Step{}, store.ConnectionOK, ""
		j.Reported = slices.DeleteFunc(j.Reported, FaultReason.Broken) // Those faults have gone with the mount.
	}
	return err
}

// checkBeforeUnstage records how full a staged volume is, and fails if it must not be unmounted.
func (j *job) checkBeforeUnstage() error {
	if j.FoundMounted {
		points, err := mount.Elsewhere(j.stagePath())
		points = slices.DeleteFunc(points, func(point string) bool { return point == j.DriverState.Mirror })
		if len(points) > 0 {
			return volume.Errorf(volume.ErrInUse, "it is mounted at %s, for a pod that is not on record; "+
				"stop what uses that, and unmount it", points[0])
		} else if err != nil {
			return err
		}
	}
	if persistentOnNode := j.Plan.OnNode && j.Spec.Pod == nil; !persistentOnNode {
		return nil
	}
	health := j.m.Inspect.examine(j.Volume, nil)
	j.report(health)
	j.LastUsage = health.Usage
	reason := lastCopy(health, j.DriverState.Device)
	if reason == "" {
		return nil
	}
	if j.force == ForceData && !j.DriverState.Protected {
		j.logDecision("unmounting the last copy of a volume by force", reason+", and --force was given")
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
	// A health check that timed out has found nothing. The loop device can tell without asking the pool.
	if image, deleted := loop.Backing(crypt.Beneath(device)); deleted && health.Has(volume.FaultNoAnswer) {
		return image + " was deleted while the volume was mounted, and its pool does not answer"
	}
	return ""
}
