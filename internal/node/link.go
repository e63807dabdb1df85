package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what happens when an attachment is lost under a mounted volume.

// The reasons of the events about that.
const (
	ReasonAbandoned     = "Abandoned"
	ReasonReattached    = "Reattached"
	ReasonDeviceChanged = "DeviceChanged"
)

var errStale = errors.New("its disk was lost and has come back as another device, so its mount is dead; restart all of its pods")

// Attached asks the driver whether an attachment still stands.
func (m *Manager) Attached(ctx context.Context, id volume.ID) (attached bool, err error) {
	err = ignoreUnknown(m.with(ctx, id, func(j *job) (err error) {
		attached, err = j.attached(ctx)
		return err
	}))
	return attached, err
}

// Verify asks whether a volume in use is still attached, and if not attaches it again.
func (m *Manager) Verify(ctx context.Context, id volume.ID) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		// An attachment that the controller holds is for the controller to renew.
		if j.Attach != store.Done || !j.anyLive() || j.Use(attachmentOf(j.Spec.ID)) != nil {
			return nil
		}
		if attached, err := j.attached(ctx); err != nil || attached {
			return err
		}
		err := j.attach(ctx, volume.Use{ReadOnly: j.Facts.StagedReadOnly})
		j.Attach = store.Done // also after a failure, so that it is verified again
		return err
	}))
}

func (j *job) attached(ctx context.Context) (bool, error) {
	answer := new(bool) // a stuck call may write it late
	if err := do(ctx, j, stepVerify, func(ctx context.Context, d volume.Attacher, v *volume.Volume) (err error) {
		*answer, err = d.Attached(ctx, v)
		return err
	}); err != nil {
		return false, err
	}
	if !*answer && j.Link == store.LinkSound && j.anyLive() {
		j.Link = store.LinkLost
	}
	return *answer, nil
}

// relink follows the attach of a volume that was lost while it had the old device.
func (j *job) relink(old string) {
	before, gone := block.Number(old)
	if now, none := block.Number(j.Facts.Device); none == nil && old != "" && (gone != nil || before != now) {
		j.Link = store.LinkStale
		j.event(true, ReasonDeviceChanged, fmt.Sprintf("%v (it was %s, and is %s)", errStale, old, j.Facts.Device))
		return
	}
	j.Link = store.LinkSound
	j.event(true, ReasonReattached, "the driver said that it was no longer attached, and has attached it again; restart its pods if they see I/O errors")
}
