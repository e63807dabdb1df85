package node

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// attachmentTarget names the hold that stands for the controller's attachment of a volume.
func attachmentTarget(id volume.ID) string { return "attachment of " + string(id) }

// AttachOptions are what the cluster knows about a volume that other nodes may have used.
type AttachOptions struct {
	// Content decides whether the device may be formatted.
	Content volume.Content
	// GrownTo, if set, is the size to which another node has grown the device. Its filesystem follows here.
	GrownTo int64
}

// Attach attaches a cluster's volume until Detach, and returns its device if it has one.
func (m *Manager) Attach(ctx context.Context, spec volume.Spec, opts AttachOptions) (device string, err error) {
	hold := volume.Use{Target: attachmentTarget(spec.ID), Owner: volume.OwnerController, Hold: volume.HoldAttached}
	err = m.withVolume(ctx, BySpec(spec), func(j *job) error {
		u, err := j.admit(hold)
		if err != nil {
			return err
		}
		if j.DriverState.Content != volume.ContentUsed {
			j.DriverState.Content = opts.Content
		}
		if err = j.hold(ctx, u); err == nil {
			j.recordDeviceGrown(opts.GrownTo)
		}
		device = j.DriverState.Device
		return err
	})
	return device, err
}

// Detach undoes Attach, also if this node has no record of it. It fails while the volume is in use.
func (m *Manager) Detach(ctx context.Context, spec volume.Spec) error {
	return m.withVolume(ctx, InCluster(spec), func(j *job) error {
		if u := j.Use(attachmentTarget(spec.ID)); u != nil {
			u.Released = true
		}
		if j.Plan.Attach && j.Attach == store.NotDone {
			j.Attach = store.Uncertain
		}
		return j.takeDownIfUnused(ctx)
	})
}

// Fence has the driver detach a cluster's volume from another node.
func (m *Manager) Fence(ctx context.Context, spec volume.Spec, node string) error {
	return m.withVolume(ctx, InCluster(spec), func(j *job) error {
		j.logDecision("detaching a volume by force", "the controller is taking it from node "+node)
		return runStep(ctx, j, stepFence, func(ctx context.Context, d volume.Fencer, v *volume.Volume) error {
			return d.DetachFrom(ctx, v, node)
		})
	})
}

// attach is called again whenever the volume is staged anew, because a reboot may have undone the attachment.
func (j *job) attach(ctx context.Context, use volume.Use) error {
	if !j.Plan.Attach {
		return nil
	}
	first := j.Attach == store.NotDone
	j.Attach = store.Uncertain
	if first && j.Spec.Pod != nil {
		if err := j.saveWith(j.chooseAlias); err != nil {
			return err
		}
	}
	err := runStep(ctx, j, stepAttach, func(ctx context.Context, d volume.Attacher, v *volume.Volume) error {
		return d.Attach(ctx, v, use)
	})
	if err != nil {
		return err
	}
	j.Attach = store.Done
	if j.Connection == store.ConnectionLost {
		j.checkReattachedDevice()
	}
	return nil
}

// chooseAlias picks another name under which the driver will know an inline volume, if its own name is taken. A driver
// knows what to detach only by name, so no two volumes may share one.
func (j *job) chooseAlias(tx store.Tx) error {
	taken, err := tx.NameTaken(j.Volume)
	j.DriverState.Alias = ""
	if taken {
		j.DriverState.Alias = j.Spec.Name + "-" + volume.Digest(8, string(j.Spec.ID))
	}
	return err
}

func (j *job) detach(ctx context.Context) error {
	if j.Attach == store.NotDone {
		return nil
	}
	j.Attach = store.Uncertain
	err := runStep(ctx, j, stepDetach, func(ctx context.Context, d volume.Attacher, v *volume.Volume) error {
		return d.Detach(ctx, v)
	})
	stillShared := errors.Is(err, unix.EBUSY) && j.sharesAttachment()
	othersDetachIt := errors.Is(err, volume.ErrForeign) || stillShared
	if err != nil && !othersDetachIt {
		return err
	}
	j.Attach, j.DriverState.StagedReadOnly = store.NotDone, false
	return nil
}

// sharesAttachment reports whether another volume in use has the same device, from a driver that detaches by
// device. The last of them to go detaches it.
func (j *job) sharesAttachment() bool {
	if j.DriverState.Convention != volume.Legacy || j.DriverState.DriveID == "" {
		return false
	}
	others, err := j.m.Store.VolumesOnDrive(j.DriverState.DriveID)
	if err != nil {
		return false // The detach then fails, and is tried again.
	}
	return slices.ContainsFunc(others, func(other *store.Volume) bool {
		sameDriver := other.Spec.ID != j.Spec.ID && other.Plan.Driver == j.Plan.Driver
		return sameDriver && other.Attach == store.Done && other.NeedsStaging()
	})
}
