package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes volumes that have a source. There is one way to do that, from a snapshot. The clone of a volume is
// made from a snapshot that is taken for it, and deleted afterwards.

// provisionFromSource is Provision for a spec that has a source.
func (m *Manager) provisionFromSource(ctx context.Context, ref Ref) (v *store.Volume, err error) {
	spec := *ref.spec
	ref.spec = &spec
	if made, err := store.OrNil(m.Store.Volume(spec.ID)); err != nil {
		return nil, err
	} else if made != nil && made.Provision == store.Done { // Its source may have gone since.
		spec.FSType = cmp.Or(spec.FSType, made.Spec.FSType)
		return m.provision(ctx, ref)
	}
	err = m.stalls.spare(string(spec.ID), func(stalled *time.Duration) error {
		return m.Operations.Run(ctx, operation.Clone, spec.ID, func(ctx context.Context, _ *operation.Operation) error {
			v, err = m.fill(ctx, ref, stalled)
			return err
		})
	})
	return v, err
}

// fill makes a volume from its source, and tells how long that has kept the source's writers waiting.
func (m *Manager) fill(ctx context.Context, ref Ref, stalled *time.Duration) (*store.Volume, error) {
	spec := ref.spec
	if spec.Source.Volume != "" {
		// What an interrupted try has left is dropped first, since the clone is to be of this moment.
		const reason = "it was taken for a clone"
		if err := m.DeleteSnapshot(ctx, spec.SourceSnapshot(), reason); err != nil {
			return nil, err
		}
		defer func() { _ = m.DeleteSnapshot(context.WithoutCancel(ctx), spec.SourceSnapshot(), reason) }()
		if err := m.snapshotForClone(ctx, *spec, stalled); err != nil {
			return nil, err
		}
	}
	s, err := m.FindSnapshot(ctx, spec.SourceSnapshot())
	if errors.Is(err, volume.ErrNotFound) {
		return nil, errSourceMissing("snapshot " + string(spec.SourceSnapshot()))
	} else if err != nil {
		return nil, err
	}
	if pool.LayoutOf(*spec) != pool.LayoutQuota { // A directory has no filesystem of its own.
		spec.FSType = cmp.Or(spec.FSType, s.Of.FSType)
	}
	return m.provision(ctx, ref)
}

// snapshotForClone takes the snapshot from which a clone is made. Its failures are refusals, since no part of the
// clone exists yet.
func (m *Manager) snapshotForClone(ctx context.Context, clone volume.Spec, stalled *time.Duration) error {
	source, err := m.sourceVolume(clone.Source.Volume)
	if err != nil {
		return err
	}
	_, err = m.snapshot(ctx, SnapshotRequest{
		Members: []SnapshotMember{{ID: clone.SourceSnapshot(), Volume: source, Subject: "the snapshot of its source"}},
		Name:    "for-" + string(clone.ID), temporaryFor: clone.ID, stalled: stalled,
	})
	switch {
	case errors.Is(err, ErrPauseTooLong):
		return fmt.Errorf("%w; to set that limit, take a snapshot first, and make the clone from it", err)
	case err != nil && !errors.Is(err, volume.ErrRefused):
		return volume.Errorf(volume.ErrRefused, "%w", err)
	}
	return err
}

// sourceVolume refers to a volume that is on record, or else to one that only its pool knows.
func (m *Manager) sourceVolume(id volume.ID) (Ref, error) {
	if _, err := m.Store.Volume(id); !errors.Is(err, volume.ErrNotFound) {
		return ByID(id), err
	}
	strays, _ := m.Inspect.Strays() // A volume in a pool that cannot be read is not found.
	for _, stray := range strays {
		if stray.Spec.ID == id {
			stray.Spec.Dynamic, stray.Spec.MustExist, stray.Spec.Source = false, true, volume.Source{}
			return BySpec(stray.Spec), nil
		}
	}
	return Ref{}, errSourceMissing("volume " + string(id))
}

// copySource has the driver make the volume from its source.
func (j *job) copySource(ctx context.Context) error {
	return j.m.usingSnapshot(ctx, j.Spec.SourceSnapshot(), func(s *store.Snapshot) error {
		if err := checkSameKind(j.Spec, j.Plan, s); err != nil {
			return err
		}
		err := runStep(ctx, j, stepClone, func(ctx context.Context, d volume.Snapshotter, v *volume.Volume) error {
			return d.ProvisionFrom(ctx, v, &s.Snapshot)
		})
		if err == nil {
			j.growAtNextMount()
		}
		return err
	})
}

// growAtNextMount has the filesystem of a network volume fill its device, after that has been given a snapshot's
// contents. A driver of pools has seen to that itself.
func (j *job) growAtNextMount() {
	if !j.Plan.OnNode && !j.Spec.ReadOnly && j.Growth == nil {
		j.Growth = &store.Growth{Size: j.DriverState.Capacity, DeviceDone: true}
	}
}

// checkSameKind refuses a volume that could not hold a snapshot's contents as they are.
func checkSameKind(spec volume.Spec, plan volume.Plan, s *store.Snapshot) error {
	kind := func(spec volume.Spec, driver string, inPool bool) string {
		switch {
		case !inPool:
			return fmt.Sprintf("%s of driver %s", cmp.Or(spec.FSType, "a volume"), driver)
		case pool.LayoutOf(spec) == pool.LayoutQuota:
			return "a directory (layout: quota)"
		case spec.Block && spec.Encrypted():
			return "an encrypted raw block device"
		case spec.Block:
			return "a raw block device"
		case spec.Encrypted():
			return "an encrypted image with " + cmp.Or(strings.ToLower(spec.FSType), "ext4")
		}
		return "an image with " + cmp.Or(strings.ToLower(spec.FSType), "ext4")
	}
	if s.Pool != "" && plan.InPool() && spec.Encrypted() && !s.Of.Encrypted() {
		return volume.Errorf(volume.ErrInvalid, "its source is not encrypted, and a copy has its source's blocks; "+
			"to encrypt the files, mount the source and copy them, as `berth volume create --from PATH` does")
	}
	if has, wanted := kind(s.Of, s.Driver, s.Pool != ""), kind(spec, plan.Driver, plan.InPool()); has != wanted {
		return volume.Errorf(volume.ErrInvalid, "its source is %s, so it cannot be %s; "+
			"a copy has the driver, the layout, the filesystem, the encryption and the volume mode of its source",
			has, wanted)
	}
	return nil
}
