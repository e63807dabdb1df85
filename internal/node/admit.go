package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// withSpec runs f on the volume that a spec describes, putting it on record first.
func (m *Manager) withSpec(ctx context.Context, spec volume.Spec, f func(*job) error) error {
	if spec.ID != volume.IDFor(string(spec.ID)) {
		return volume.Errorf(volume.ErrInvalid, "%q cannot be a volume's id", spec.ID)
	}
	return m.locked(ctx, spec.ID, func(j *job) error {
		if !j.gone {
			if err := j.reconcileSpec(ctx, spec); err != nil {
				return err
			}
		}
		if j.gone {
			plan, err := m.Drivers.Plan(ctx, spec)
			if err != nil {
				return err
			}
			j.beginRecord(spec, plan)
		}
		return f(j)
	})
}

// beginRecord starts the record of a volume that has none.
func (j *job) beginRecord(spec volume.Spec, plan volume.Plan) {
	j.Volume, j.gone = &store.Volume{Spec: spec, Plan: plan, Created: time.Now()}, false
	if !plan.Provision {
		j.Facts.Capacity = spec.Size
	}
	// A volume can be mounted without a record if the database was lost.
	if staged, _ := mount.Is(j.m.StagePath(spec)); staged && plan.Stage {
		j.Stage, j.Facts.Content = store.Step{Progress: store.Uncertain, Mounted: true}, volume.ContentUsed
		j.Inherited = plan.Provision || spec.Block
	}
}

// reconcileSpec decides between the record and a spec for the same id. It
// discards the record only if no data can be lost by that.
func (j *job) reconcileSpec(ctx context.Context, spec volume.Spec) error {
	made := j.Spec.Pod == nil && j.Provision == store.Done
	switch {
	case j.Deleting:
		return j.discard(ctx, true)
	case j.Spec.SameSource(spec) && (!spec.Dynamic || spec.Size == j.Spec.Size || made):
	case made && !spec.Dynamic && j.Spec.Driver == spec.Driver && j.Spec.Block == spec.Block:
		// A PV need not repeat how its volume was made.
	case !made && !j.Served:
		// If a PV refers to it, another node may have finished what this one began.
		return j.discard(ctx, spec.Dynamic)
	default:
		return volume.Errorf(
			volume.ErrConflict,
			"volume %s exists with another source, and may hold data; delete it first",
			spec.ID,
		)
	}
	j.Spec.Claim = cmp.Or(spec.Claim, j.Spec.Claim)
	if j.anyLive() {
		return nil
	}
	j.Spec.MountOptions, j.Spec.ReadOnly = spec.MountOptions, spec.ReadOnly
	if !j.Plan.Provision && j.Growth == nil && spec.Size > 0 {
		j.Facts.Capacity = min(j.Facts.Capacity, spec.Size) // only a measurement raises it
	}
	if j.Attach == store.Done || j.Stage.Mounted {
		return nil
	}
	// While nothing stands, the volume can take up what has changed in its driver.
	plan, err := j.m.Drivers.Plan(ctx, j.Spec)
	if err == nil && (plan.Driver == j.Plan.Driver || j.Provision == store.Undone && len(j.Uses) == 0) {
		j.Plan = plan
		if !plan.Attach {
			j.Attach = store.Undone
		}
	}
	if j.Provision == store.Done {
		return nil // what exists stays reachable, and its steps will say what is wrong
	}
	return err
}

// discard takes down a volume that never held data, or that is being deleted.
func (j *job) discard(ctx context.Context, destroy bool) error {
	for _, u := range j.Uses {
		u.Released = true
	}
	if err := j.settle(ctx); err != nil || j.gone {
		return err
	}
	if j.Spec.Dynamic && destroy {
		return j.destroy(ctx)
	}
	return j.forget()
}

// admit puts a use on record, if it can be had beside the others.
func (j *job) admit(use volume.Use) (*store.Use, error) {
	for _, other := range j.Uses {
		if other.Hold == "" && use.Hold == "" && other.Pod.UID != use.Pod.UID && other.Target != use.Target &&
			(other.Exclusive || use.Exclusive) {
			return nil, volume.Errorf(
				volume.ErrInUse,
				"its access mode allows one pod, and pod %s has it; delete that pod first",
				other.Pod,
			)
		}
	}
	j.Expires = time.Time{}
	u := j.Use(use.Target)
	switch {
	case u == nil:
		if other, err := j.m.Store.VolumeAt(use.Target); err == nil {
			return nil, volume.Errorf(volume.ErrConflict, "volume %s is at %s already", other.Spec.ID, use.Target)
		} else if !errors.Is(err, volume.ErrNotFound) {
			return nil, err
		}
		u = &store.Use{}
		j.Uses = append(j.Uses, u)
	case u.Owner != use.Owner:
		return nil, volume.Errorf(volume.ErrConflict, "%s belongs to %s", use.Target, u.Owner)
	case u.Writable() != use.Writable() && j.m.Live(u):
		return nil, volume.Errorf(volume.ErrConflict, "%s is mounted with another readOnly setting", use.Target)
	}
	u.Use, u.Released = use, false
	return u, nil
}

// compatible fails if the way in which the volume is staged does not suit a use.
func (j *job) compatible(use volume.Use) error {
	if j.Facts.StagedReadOnly && !use.ReadOnly && j.Stage.Mounted {
		return fmt.Errorf("it is attached read-only for another pod; it can be written once that pod has gone")
	}
	if j.Facts.Context != "" && use.SELinuxLabel != "" && use.SELinuxLabel != j.Facts.Context {
		return fmt.Errorf(
			"it is mounted for another pod with the SELinux label %s, and this pod needs %s",
			j.Facts.Context,
			use.SELinuxLabel,
		)
	}
	return nil
}
