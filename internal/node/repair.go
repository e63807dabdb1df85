package node

import (
	"context"
	"errors"
	"slices"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file acts on a volume's faults: it reports them, repairs what it can, and keeps new users off a broken volume.

// ReasonRecovered is the reason of the event that reports the end of a fault.
const ReasonRecovered = "Recovered"

// Repair fixes what it can of a volume without its owner's secrets, and adds an event for each fault that is new or has
// ended. It returns the faults that are left, which are not an error. It leaves a busy volume unchanged.
func (m *Manager) Repair(ctx context.Context, id volume.ID) ([]Fault, error) {
	v, err := m.Store.Volume(id)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	health := m.Inspect.examine(v, v.Uses)
	upToDate := !health.Repairable && !m.Inspect.mayMendLimits(v) && slices.Equal(reasons(health), v.Reported)
	if upToDate || m.Inspect.Busy(id) {
		return health.Faults, nil
	}
	err = m.ifKnown(ctx, id, func(j *job) (err error) {
		j.keepsProblem = true
		j.enforceLimits()
		health, err = j.repair(ctx, j.Uses)
		return err
	})
	return health.Faults, err
}

// repair has the driver repair what it can, and returns the volume's health after that.
func (j *job) repair(ctx context.Context, uses []*store.Use) (health volume.Health, err error) {
	if health = j.m.Inspect.examine(j.Volume, uses); health.Repairable {
		problem, before := j.Problem, reasons(health)
		err = runStep(ctx, j, stepRepair, func(ctx context.Context, d volume.Repairer, v *volume.Volume) error {
			return d.Repair(ctx, v)
		})
		if errors.Is(err, volume.ErrForeign) {
			err = nil // Only the root that this one was copied from may repair it.
		}
		health, j.Problem = j.m.Inspect.examine(j.Volume, uses), problem
		// Count the repaired faults as reported, so that report adds an event about their end.
		repaired := slices.DeleteFunc(before, func(r FaultReason) bool {
			return health.Has(r) || slices.Contains(j.Reported, r)
		})
		j.Reported = append(j.Reported, repaired...)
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

// checkUsable returns a FaultError if a fault keeps a volume from serving a use. Readers are let in as long as the
// volume can be read, so that its data can be saved. A filesystem that is slow to answer may only be busy.
func checkUsable(id volume.ID, use volume.Use, health volume.Health) error {
	for _, fault := range health.Faults {
		unreadable := fault.Reason == volume.FaultShutDown || fault.Reason == volume.FaultDisconnected
		unwritable := fault.Reason.Broken() && fault.Reason != volume.FaultNoAnswer
		if unreadable || use.Writable() && unwritable {
			return FaultError{id, fault}
		}
	}
	return nil
}

// prepareForUse readies a staged volume for a new use. A broken volume that nobody uses is mounted again, and one that
// was restored from a copy gets its reservation and its size back.
func (j *job) prepareForUse(ctx context.Context, use volume.Use) error {
	if !j.Stage.Mounted {
		return nil
	}
	health, _ := j.repair(ctx, nil) // A fault that remains has been reported, and is judged below.
	// Unmounting a volume whose image was deleted would lose the last copy of its data.
	safeToRemount := !j.anyLive() && !health.Has(volume.FaultImageDeleted)
	if checkUsable(j.Spec.ID, use, health) != nil && safeToRemount {
		if err := j.unstage(ctx); err != nil {
			return err
		}
		if err := j.stage(ctx, use); err != nil {
			return err
		}
		health, _ = j.repair(ctx, nil)
	}
	if err := checkUsable(j.Spec.ID, use, health); err != nil {
		j.Problem = err.Error()
		return err
	}
	if health.Has(volume.FaultShrunk) && use.Writable() {
		j.growBack(ctx)
	}
	return nil
}

// growBack begins the growth of a volume that is smaller than it was promised. Call it only after a mount has shown
// that the filesystem is complete, since a half-copied image is too small as well.
func (j *job) growBack(ctx context.Context) {
	size := PromisedSize(j.Volume)
	err := runStep(ctx, j, stepGrowDevice, func(ctx context.Context, d volume.Grower, v *volume.Volume) error {
		return d.GrowDevice(ctx, v, size)
	})
	if err != nil {
		j.warn("GrowFailed", err.Error())
	} else if j.Growth == nil || !j.Growth.DeviceDone {
		j.Growth = &store.Growth{Size: size, DeviceDone: true}
	}
}
