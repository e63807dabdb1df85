package node

import (
	"context"
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file acts on a volume's faults: it reports them, mends what it can, and keeps
// a broken volume from new users.

// ReasonRecovered is the reason of the event that tells of a fault's end.
const ReasonRecovered = "Recovered"

// Mend repairs what it can of a volume without its owner's secrets, adds an event for each fault that is new or has
// ended, and returns the faults that are left. Those are no error. It does not change a volume that is being worked on.
func (m *Manager) Mend(ctx context.Context, id volume.ID) ([]Fault, error) {
	v, err := m.Store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	health := m.Inspect.examine(v, v.Uses)
	upToDate := !health.Mendable && slices.Equal(reasons(health), v.Reported)
	if upToDate || m.Inspect.Busy(id) {
		return health.Faults, nil
	}
	err = m.ifKnown(ctx, id, func(j *job) (err error) {
		j.keepsProblem = true
		health, err = j.mend(ctx, j.Uses)
		return err
	})
	return health.Faults, err
}

// mend has the driver repair what it can, and returns the volume's health after that.
func (j *job) mend(ctx context.Context, uses []*store.Use) (health volume.Health, err error) {
	if health = j.m.Inspect.examine(j.Volume, uses); health.Mendable {
		problem, before := j.Problem, reasons(health)
		err = do(ctx, j, stepMend, func(ctx context.Context, d volume.Mender, v *volume.Volume) error {
			return d.Mend(ctx, v)
		})
		if errors.Is(err, volume.ErrForeign) {
			err = nil // only the root that this one was copied from may mend it
		}
		health, j.Problem = j.m.Inspect.examine(j.Volume, uses), problem
		j.Reported = append(j.Reported, slices.DeleteFunc(before, func(r FaultReason) bool {
			return health.Has(r) || slices.Contains(j.Reported, r)
		})...) // so that what was mended gets an event too
	}
	j.report(health)
	return health, err
}

func reasons(health volume.Health) (all []FaultReason) {
	for _, fault := range health.Faults {
		all = append(all, fault.Reason)
	}
	return all
}

// report adds an event for each fault that is new, and for each that has ended.
func (j *job) report(health volume.Health) {
	for _, fault := range health.Faults {
		if !slices.Contains(j.Reported, fault.Reason) {
			j.warn(string(fault.Reason), fault.Message)
		}
	}
	for _, reason := range j.Reported {
		if !health.Has(reason) && !health.Has(volume.FaultNoAnswer) {
			j.inform(ReasonRecovered, "the fault "+string(reason)+" has ended")
		}
	}
	j.Reported = reasons(health)
}

// A FaultError is the failure of a step that was refused because of a fault of its volume.
type FaultError struct {
	Volume volume.ID
	Fault  Fault
}

func (e FaultError) Error() string { return e.Fault.Message }

// Is makes errors.Is match the same kind of fault of the same volume, however it is worded.
func (e FaultError) Is(target error) bool {
	other, ok := target.(FaultError)
	return ok && other.Volume == e.Volume && other.Fault.Reason == e.Fault.Reason
}

// unfitFor returns the fault for which a volume cannot serve a use. Readers may still
// save what there is, and a filesystem that is slow to answer may be only busy.
func unfitFor(id volume.ID, use volume.Use, health volume.Health) error {
	for _, fault := range health.Faults {
		unreadable := fault.Reason == volume.FaultShutDown || fault.Reason == volume.FaultDisconnected
		if unreadable || use.Writable() && fault.Reason.Broken() && fault.Reason != volume.FaultNoAnswer {
			return FaultError{id, fault}
		}
	}
	return nil
}

// ensureFit readies a staged volume for a new use. A broken one that nobody has is
// mounted afresh, and one that was restored from a copy gets back what it was promised.
func (j *job) ensureFit(ctx context.Context, use volume.Use) error {
	if !j.Stage.Mounted {
		return nil
	}
	health, _ := j.mend(ctx, nil) // what is not mended has been reported, and the volume is still of use
	if unfitFor(j.Spec.ID, use, health) != nil && !j.anyLive() && !health.Has(volume.FaultImageDeleted) {
		if err := j.unstage(ctx); err != nil {
			return err
		}
		if err := j.stage(ctx, use); err != nil {
			return err
		}
		health, _ = j.mend(ctx, nil)
	}
	if err := unfitFor(j.Spec.ID, use, health); err != nil {
		j.Problem = err.Error()
		return err
	}
	if health.Has(volume.FaultShrunk) && use.Writable() {
		j.growBack(ctx)
	}
	return nil
}

// growBack begins the growth of a volume that is smaller than it was promised. It comes only
// after a mount has shown the filesystem whole, since a half-copied image is small too.
func (j *job) growBack(ctx context.Context) {
	size := Promised(j.Volume)
	err := do(ctx, j, stepGrowDevice, func(ctx context.Context, d volume.Grower, v *volume.Volume) error {
		return d.GrowDevice(ctx, v, size)
	})
	if err != nil {
		j.warn("GrowFailed", err.Error())
	} else if j.Growth == nil || !j.Growth.DeviceDone {
		j.Growth = &store.Growth{Size: size, DeviceDone: true}
	}
}
