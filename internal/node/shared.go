package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what a node of a cluster does for volumes that other nodes may
// reach too. The cluster remembers such a volume; the node does so only while it
// has it up.

// passing is withSpec, after which a volume that is down and not stored on this
// node is forgotten.
func (m *Manager) passing(ctx context.Context, spec volume.Spec, f func(*job) error) error {
	return m.withSpec(ctx, spec, func(j *job) error {
		failure := f(j)
		return cmp.Or(failure, j.letGo()) // a volume that failed to come up is forgotten too
	})
}

func (j *job) letGo() error {
	if _, due := j.Due(); j.gone || due || len(j.Uses) > 0 || j.Plan.OnNode && j.Provision != store.Undone {
		return nil
	}
	return j.forget()
}

// LetGo forgets a volume that is down, unless it is stored on this node.
func (m *Manager) LetGo(ctx context.Context, id volume.ID) error {
	return ignoreUnknown(m.with(ctx, id, (*job).letGo))
}

// Create makes a dynamic volume for the cluster, and returns what was recorded.
func (m *Manager) Create(ctx context.Context, spec volume.Spec) (v *store.Volume, err error) {
	err = m.passing(ctx, spec, func(j *job) error {
		v = j.Volume
		return j.provision(ctx)
	})
	return v, err
}

// Destroy is Delete for a dynamic volume that this node may have no record of.
// Kept are the options that its provision returned.
func (m *Manager) Destroy(ctx context.Context, spec volume.Spec, kept map[string]string, wipe Wipe) error {
	if err := m.LetGo(ctx, spec.ID); err != nil {
		return err
	}
	if err := m.withSpec(ctx, spec, func(j *job) error {
		if j.Provision != store.Undone {
			return nil
		}
		j.Provision, j.Facts.Kept = store.Uncertain, kept
		if wipe != nil { // which needs the volume to be whole
			if _, err := j.locate(ctx); err == nil {
				j.Provision = store.Done
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return errors.Join(m.Delete(ctx, spec.ID, wipe), m.LetGo(ctx, spec.ID))
}

// GrowShared is Grow, but mounts only a volume that is stored on this node:
// any other may be mounted elsewhere. DeviceDone says that an earlier call got that far.
func (m *Manager) GrowShared(
	ctx context.Context,
	spec volume.Spec,
	size int64,
	deviceDone bool,
) (v *store.Volume, err error) {
	err = m.passing(ctx, spec, func(j *job) error {
		v, j.Facts.Capacity = j.Volume, cmp.Or(j.Facts.Capacity, spec.Size)
		if deviceDone {
			j.deviceGrown(size)
		}
		unused, err := j.grow(ctx, size)
		if err != nil || !unused {
			return err
		} else if j.Plan.OnNode {
			return j.growUnused(ctx, nil)
		}
		j.Growth.Waiting = "it grows at its next mount"
		return nil
	})
	return v, err
}

// DeviceGrown records that another node has grown a volume's device, so that
// only its filesystem is left.
func (m *Manager) DeviceGrown(ctx context.Context, id volume.ID, size int64) error {
	return m.with(ctx, id, func(j *job) error {
		j.deviceGrown(size)
		return nil
	})
}

func (j *job) deviceGrown(size int64) {
	if !j.Plan.OnNode && size > j.Facts.Capacity {
		j.Growth = &store.Growth{Size: size, DeviceDone: true}
	}
}

func attachmentOf(id volume.ID) string { return "attachment of " + string(id) }

// Attach attaches a volume until Detach, and returns its device if it has one.
// Content is what the cluster has on record about its data.
func (m *Manager) Attach(ctx context.Context, spec volume.Spec, content volume.Content) (device string, err error) {
	err = m.withSpec(ctx, spec, func(j *job) error {
		u, err := j.admit(
			volume.Use{Target: attachmentOf(spec.ID), Owner: volume.OwnerController, Hold: volume.HoldAttached},
		)
		if err != nil {
			return err
		}
		if j.Facts.Content != volume.ContentUsed {
			j.Facts.Content = content
		}
		err = j.hold(ctx, u)
		device = j.Facts.Device
		return err
	})
	return device, err
}

// Detach undoes Attach, also one that this node has no record of. It fails while
// the volume is in use.
func (m *Manager) Detach(ctx context.Context, spec volume.Spec) error {
	return m.passing(ctx, spec, func(j *job) error {
		if u := j.Use(attachmentOf(spec.ID)); u != nil {
			u.Released = true
		}
		if j.Plan.Attach && j.Attach == store.Undone {
			j.Attach = store.Uncertain
		}
		return j.idle(ctx)
	})
}

// DetachFrom has the driver detach a volume from another node.
func (m *Manager) DetachFrom(ctx context.Context, spec volume.Spec, node string) error {
	return m.passing(ctx, spec, func(j *job) error {
		return do(
			ctx,
			j,
			stepFence,
			func(ctx context.Context, d volume.Fencer, v *volume.Volume) error { return d.DetachFrom(ctx, v, node) },
		)
	})
}

// Disown forgets an attachment without undoing it, since somebody else will.
func (m *Manager) Disown(ctx context.Context, id volume.ID) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		if j.Needed() {
			return volume.Errorf(volume.ErrInUse, "volume %s is in use", id)
		}
		return j.forget()
	}))
}

// Halt stops a volume's filesystem, so that what was not yet written never is. It
// takes no lock, whose holder may be waiting for the lost disk.
func (m *Manager) Halt(id volume.ID) error {
	v, err := m.Store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if !block.Leads(v.Facts.Device, block.ID(v.Facts.DriveID)) {
		return nil
	}
	return filesystem.Halt(v.Facts.Device, m.mountPoints(v))
}

// Abandon halts a volume that has been taken from this node, drops its mounts and
// forgets it. It calls no driver.
func (m *Manager) Abandon(ctx context.Context, id volume.ID) error {
	if err := m.Halt(id); err != nil {
		return err
	}
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		for _, path := range m.mountPoints(j.Volume) {
			for err := error(nil); err == nil; { // until nothing is mounted there
				err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
			}
			_ = os.Remove(path) // what is not empty stays
		}
		_ = unix.Rmdir(m.volumeDir(id))
		j.event(true, ReasonAbandoned, "the volume was taken from this node; its mounts here were dropped unflushed")
		return j.forget()
	}))
}

// mountPoints lists where a volume may be mounted, its stage path last.
func (m *Manager) mountPoints(v *store.Volume) (paths []string) {
	for _, u := range v.Uses {
		if u.Hold == "" {
			paths = append(paths, slices.Compact([]string{u.Target, u.Dir()})...)
		}
	}
	return append(paths, m.StagePath(v.Spec))
}
