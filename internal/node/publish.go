package node

import (
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Publish makes a volume appear for a use, taking whichever steps that needs.
//
// After a failure the use stays on record until its owner unpublishes it. Kubelet never unpublishes what has failed, so
// such a use is undone here, unless it has worked before, as it may have before a reboot.
func (m *Manager) Publish(ctx context.Context, spec volume.Spec, use volume.Use) error {
	failure := m.withVolume(ctx, BySpec(spec), func(j *job) error {
		u, err := j.admit(use)
		if err != nil {
			return err
		}
		if err := j.countAgainstInlineTotal(use); err != nil {
			return err
		}
		return j.bringUp(ctx, u)
	})
	if failure == nil || !use.Owner.IsKubelet() {
		return failure
	}
	v, err := m.Store.VolumeAt(use.Target)
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return failure
	case err != nil:
		return errors.Join(failure, err)
	case v.Spec.ID != spec.ID || v.Use(use.Target).Served:
		return failure
	}
	return errors.Join(failure, m.release(context.WithoutCancel(ctx), spec.ID, use.Target, use.Owner))
}

// Unpublish declares a use unwanted, and takes down what no other use needs. It succeeds if there is no such use.
//
// Kubelet waits only for its target to go. So for kubelet, a failure after that point is no error, and what is
// left to undo stays on the volume's record.
func (m *Manager) Unpublish(ctx context.Context, target string, owner volume.Owner) error {
	v, err := m.Store.VolumeAt(target)
	switch {
	case errors.Is(err, volume.ErrNotFound) && owner.IsKubelet():
		return m.unmountUnrecorded(target)
	case errors.Is(err, volume.ErrNotFound):
		return nil
	case err != nil:
		return err
	}
	failure := m.release(ctx, v.Spec.ID, target, owner)
	if failure != nil && owner.IsKubelet() {
		if _, err := m.Store.VolumeAt(target); errors.Is(err, volume.ErrNotFound) {
			return nil
		}
	}
	return failure
}

// release marks an owner's use as unwanted, and undoes it.
func (m *Manager) release(ctx context.Context, id volume.ID, target string, owner volume.Owner) error {
	return m.ifKnown(ctx, id, func(j *job) error {
		if u := j.Use(target); u != nil {
			if u.Owner != owner {
				return volume.Errorf(volume.ErrConflict, "%s belongs to %s, not to %s", target, u.Owner, owner)
			}
			u.Released = true
		}
		return j.reconcile(ctx)
	})
}

// unmountUnrecorded unmounts a target whose record was in a database that has been lost.
func (m *Manager) unmountUnrecorded(target string) error {
	if err := m.unmountLostDriverDirs(target); err != nil {
		return err
	}
	if mounted, err := mount.Is(target); err != nil || !mounted {
		return err
	}
	return mount.Remove(target)
}
