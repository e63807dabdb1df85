package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what a kubelet needs, whether it calls through CSI or a shim.

// Permit refuses a volume that a cluster's pod author wrote, unless the operator
// allows it. If the operator has listed no drivers, only the fallback is allowed.
func (m *Manager) Permit(ctx context.Context, spec volume.Spec, fallback string) error {
	if v, err := m.Store.Volume(spec.ID); err != nil && !errors.Is(err, volume.ErrNotFound) {
		return err
	} else if err == nil && v.Served {
		return nil // tighter limits do not keep a pod from its data after a reboot
	}
	limits := m.Config.Inline
	if limits.Drivers == nil {
		limits.Drivers = []string{fallback}
	}
	if !slices.ContainsFunc(limits.Drivers, func(name string) bool {
		return m.Drivers.Resolve(
			objects.FromAttributes(map[string]string{volume.ParamDriver: name}).Driver,
		) == m.Drivers.Resolve(
			spec.Driver,
		)
	}) {
		return volume.Errorf(
			volume.ErrInvalid,
			"a pod's own volume may not use driver %s here (allowed: %s); use a claim, or have the operator add it to inline.drivers",
			spec.Driver,
			cmp.Or(strings.Join(limits.Drivers, ", "), "none"),
		)
	}
	plan, err := m.Drivers.Plan(ctx, spec)
	if most := int64(cmp.Or(limits.MaxSize, config.DefaultInlineSize)); err == nil && plan.Size > most {
		return volume.Errorf(
			volume.ErrInvalid,
			"a pod's own volume may have at most %s here, not %s; use a claim, or have the operator raise inline.maxSize",
			volume.FormatSize(most),
			volume.FormatSize(plan.Size),
		)
	}
	return err
}

// PublishOrUndo is Publish for an owner who releases nothing after a failure. A
// use that has served before, as ahead of a reboot, stays for the next try.
func (m *Manager) PublishOrUndo(ctx context.Context, spec volume.Spec, use volume.Use) error {
	err := m.Publish(ctx, spec, use)
	if err == nil {
		return nil
	}
	if v, unread := m.Store.VolumeAt(use.Target); unread != nil && !errors.Is(unread, volume.ErrNotFound) {
		return errors.Join(err, unread)
	} else if unread == nil && v.Spec.ID == spec.ID && !v.Use(use.Target).Served {
		return errors.Join(err, m.Release(context.WithoutCancel(ctx), use.Target, use.Owner))
	}
	return err
}

// Unpublish is Release for an owner who waits only for the target to go. What is
// left to undo after that stays on the volume's record.
func (m *Manager) Unpublish(ctx context.Context, target string, owner volume.Owner) error {
	if _, err := m.Store.VolumeAt(target); errors.Is(err, volume.ErrNotFound) {
		// What is mounted there was the record of a database that has been lost.
		if err := m.unmountLostDriverDirs(target); err != nil {
			return err
		}
		if mounted, err := mount.Is(target); err != nil || !mounted {
			return err
		}
		return mount.Remove(target)
	}
	err := m.Release(ctx, target, owner)
	if _, gone := m.Store.VolumeAt(target); errors.Is(gone, volume.ErrNotFound) {
		return nil
	}
	return err
}

// Mounted reports whether anything of the volume is, or may be, mounted.
func (m *Manager) Mounted(v *store.Volume) bool {
	return slices.ContainsFunc(v.Uses, m.Live) || slices.ContainsFunc(m.mountPoints(v), func(path string) bool {
		mounted, err := mount.Is(path)
		return mounted || err != nil
	})
}

// ReleaseStale releases an owner's uses of a volume of which nothing is mounted.
// A kubelet may not remember them after a reboot.
func (m *Manager) ReleaseStale(ctx context.Context, id volume.ID, owner volume.Owner) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		if m.Mounted(j.Volume) {
			return nil
		}
		for _, u := range j.Uses {
			u.Released = u.Released || u.Owner == owner
		}
		return j.settle(ctx)
	}))
}
