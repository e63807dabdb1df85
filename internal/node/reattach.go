package node

import (
	"context"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file handles an attachment that is lost while its volume is mounted.

// The reasons of the events about lost attachments.
const (
	ReasonAbandoned     = "Abandoned"
	ReasonReattached    = "Reattached"
	ReasonDeviceChanged = "DeviceChanged"
)

var staleDeviceFault = Fault{
	Reason:  volume.FaultDisconnected,
	Message: "its disk was lost and has come back as another device, so its mount is dead; restart all of its pods",
}

// Attached asks the driver whether a volume is still attached. It is false for a volume that is not on record.
func (m *Manager) Attached(ctx context.Context, id volume.ID) (attached bool, err error) {
	err = m.ifKnown(ctx, id, func(j *job) (err error) {
		attached, err = j.attached(ctx)
		return err
	})
	return attached, err
}

// Reattach asks whether a volume in use is still attached, and attaches it again if it is not.
func (m *Manager) Reattach(ctx context.Context, id volume.ID) error {
	return m.ifKnown(ctx, id, func(j *job) error {
		controllerRenewsIt := j.Use(attachmentTarget(id)) != nil
		if j.Attach == store.NotDone || !j.anyLive() || controllerRenewsIt {
			return nil
		}
		attached, err := j.attached(ctx)
		intact := attached && j.Attach == store.Done && j.Connection != store.ConnectionLost
		if err != nil || intact {
			return err
		}
		return j.attach(ctx, volume.Use{ReadOnly: j.DriverState.StagedReadOnly})
	})
}

func (j *job) attached(ctx context.Context) (bool, error) {
	answer := new(bool) // A stuck call may still write this after attached has returned.
	if err := runStep(ctx, j, stepVerify, func(ctx context.Context, d volume.Attacher, v *volume.Volume) (err error) {
		*answer, err = d.Attached(ctx, v)
		return err
	}); err != nil {
		return false, err
	}
	if !*answer && j.Connection == store.ConnectionOK && j.anyLive() {
		j.Connection = store.ConnectionLost
	}
	return *answer, nil
}

// checkReattachedDevice follows the attach of a volume that was lost. Its device may have the same path as before,
// and yet be another device.
func (j *job) checkReattachedDevice() {
	now, err := block.Number(j.DriverState.Device)
	if changed := err == nil && j.Stage.Device != 0 && !block.Overlap(j.Stage.Device, now); changed {
		j.Connection = store.ConnectionStale
		j.warn(ReasonDeviceChanged, staleDeviceFault.Message)
		return
	}
	j.Connection = store.ConnectionOK
	j.warn(ReasonReattached, "the driver said that it was no longer attached, and has attached it again; "+
		"restart its pods if they see I/O errors")
}
