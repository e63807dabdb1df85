package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Ref names the volume that a verb acts on, and says what to do if the node has no record of it.
type Ref struct {
	id   volume.ID
	spec *volume.Spec
	// inCluster is set if the lasting record of a network volume is the cluster's PV, and not this node's journal.
	inCluster bool
}

// ByID refers to a volume that is on record.
func ByID(id volume.ID) Ref { return Ref{id: id} }

// BySpec refers to the volume that a spec describes. It is put on record if need be, and stays there.
func BySpec(spec volume.Spec) Ref { return Ref{id: spec.ID, spec: &spec} }

// InCluster is BySpec for a cluster's volume. Other nodes may use a network volume too, so this node keeps a record
// of one only while that volume is attached or mounted here.
func InCluster(spec volume.Spec) Ref { return Ref{id: spec.ID, spec: &spec, inCluster: true} }

// ID returns the id of the volume.
func (r Ref) ID() volume.ID { return r.id }

// errUnknown means that a volume is not on record, as opposed to one whose storage or driver is missing.
var errUnknown = fmt.Errorf("no such volume: %w", volume.ErrNotFound)

func ignoreUnknown(err error) error {
	if errors.Is(err, errUnknown) {
		return nil
	}
	return err
}

// withVolume runs f on a volume, under that volume's lock. If the reference has a spec, the volume is put on record
// first. Otherwise a volume without a record is errUnknown.
func (m *Manager) withVolume(ctx context.Context, ref Ref, f func(*job) error) error {
	if ref.spec != nil && ref.id != volume.IDFor(string(ref.id)) {
		return volume.Errorf(volume.ErrInvalid, "%q cannot be a volume's id", ref.id)
	}
	return m.locked(ctx, ref.id, func(j *job) error {
		if ref.spec != nil {
			if err := j.recordSpec(ctx, *ref.spec); err != nil {
				return err
			}
		} else if j.absent {
			return volume.Errorf(errUnknown, "volume %s does not exist", ref.id)
		}
		failure := f(j)
		if ref.inCluster { // A volume that failed to come up is forgotten too.
			if err := j.forgetIfRemote(); failure == nil {
				return err
			}
		}
		return failure
	})
}

// withVolumes is withVolume for several volumes. It takes their locks in the order of their ids, and passes the jobs
// in the order of the references.
func (m *Manager) withVolumes(ctx context.Context, refs []Ref, f func([]*job) error) error {
	sorted := slices.SortedFunc(slices.Values(refs), func(a, b Ref) int { return cmp.Compare(a.id, b.id) })
	for _, ref := range refs { // To wait for its wipe would hold up the others for hours.
		if v, err := store.OrNil(m.Store.Volume(ref.id)); err != nil {
			return err
		} else if v != nil && deletionHasBegun(v) {
			return fmt.Errorf("volume %s: %w", ref.id, errDeleting)
		}
	}
	jobs := make([]*job, len(refs))
	var lockFrom func(int) error
	lockFrom = func(next int) error {
		if next == len(sorted) {
			return f(jobs)
		}
		ref := sorted[next]
		if next > 0 && ref.id == sorted[next-1].id {
			return volume.Errorf(volume.ErrInvalid, "volume %s is named twice", ref.id)
		}
		return m.withVolume(ctx, ref, func(j *job) error {
			jobs[slices.Index(refs, ref)] = j
			return lockFrom(next + 1)
		})
	}
	return lockFrom(0)
}

// ifKnown is withVolume for a verb that has nothing to do if the volume is not on record.
func (m *Manager) ifKnown(ctx context.Context, id volume.ID, f func(*job) error) error {
	return ignoreUnknown(m.withVolume(ctx, ByID(id), f))
}
