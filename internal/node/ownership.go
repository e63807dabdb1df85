package node

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// setOwnership applies a use's fsGroup and SELinux label, unless that would take the volume away from another pod.
func (j *job) setOwnership(ctx context.Context, u *store.Use) error {
	if !u.Writable() || j.Spec.ReadOnly {
		return nil
	}
	setGroup := j.Plan.FSGroup && u.FSGroup != nil
	setLabel := j.Plan.Relabel && u.SELinuxLabel != "" && j.DriverState.SELinuxLabel == ""
	for _, other := range j.Uses {
		if other == u || !IsPublished(other) {
			continue
		}
		hasOtherGroup := setGroup && other.FSGroupApplied && other.FSGroup != nil && *other.FSGroup != *u.FSGroup
		if hasOtherGroup {
			setGroup = false
			const format = "pod %s asks for fsGroup %d, but the volume keeps the group %d of pod %s"
			j.warn("FSGroupConflict", fmt.Sprintf(format, u.Pod, *u.FSGroup, *other.FSGroup, other.Pod))
		}
		if setLabel && other.SELinuxLabel != "" && other.SELinuxLabel != u.SELinuxLabel {
			setLabel = false
			const format = "pod %s asks for the label %s, but the volume keeps the label %s of pod %s"
			j.warn("SELinuxConflict", fmt.Sprintf(format, u.Pod, u.SELinuxLabel, other.SELinuxLabel, other.Pod))
		}
	}
	u.FSGroupApplied = setGroup
	if !setGroup && !setLabel {
		return nil
	}
	use := u.Use
	return runStep(ctx, j, stepOwn, func(ctx context.Context, _ volume.Driver, v *volume.Volume) (err error) {
		if setGroup {
			err = tree.Share(ctx, use.Target, uint32(*use.FSGroup), use.FSGroupOnRootMismatch)
		}
		if setLabel && err == nil {
			err = tree.Label(ctx, use.Target, use.SELinuxLabel)
		}
		// Many network and FUSE filesystems have no owners to set, and work without them.
		for _, refusal := range []error{unix.EPERM, unix.EACCES, unix.EROFS, unix.EOPNOTSUPP, unix.ENOSYS} {
			if errors.Is(err, refusal) {
				v.Journal.Note("OwnershipNotSet", err.Error())
				return nil
			}
		}
		return err
	})
}
