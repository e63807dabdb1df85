package local

import (
	"context"
	"os"
	"strconv"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// EmptyDir is the driver of emptyDir volumes that are in memory or have no limit.
type EmptyDir struct{ device.BindPublisher }

func inMemory(spec volume.Spec) bool { return spec.Options["medium"] == "Memory" }

// Plan implements volume.Driver.
func (EmptyDir) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	if medium := spec.Options["medium"]; medium != "" && !inMemory(spec) {
		advice := volume.Suggest(medium, []string{"Memory"})
		return volume.Plan{}, volume.Errorf(volume.ErrInvalid, "medium %q is not supported; %s", medium, advice)
	}
	if spec.Pod == nil {
		return volume.Plan{}, volume.Errorf(volume.ErrInvalid, "an empty directory cannot be persistent")
	}
	plan := volume.Plan{FSGroup: true, Relabel: true, Stats: inMemory(spec)}
	if err := volume.CheckOptions(spec.Options, "medium"); err != nil {
		return plan, err
	}
	return plan, rejectBlockMode(spec)
}

// Publish implements volume.Driver.
func (EmptyDir) Publish(ctx context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(use.Target); err != nil || mounted {
		return err
	}
	if !inMemory(v.Spec) {
		if err := mount.MakePoint(use.Target, true); err != nil {
			return err
		}
		return os.Chmod(use.Target, 0o777)
	}
	options := []string{"mode=0777", "nosuid", "nodev"}
	if !use.Writable() {
		options = append(options, "ro")
	}
	if v.Size > 0 {
		options = append(options, "size="+strconv.FormatInt(v.Size, 10))
	}
	tree, err := mount.New("tmpfs", "tmpfs", options)
	if err != nil {
		return err
	}
	return device.Place(ctx, tree, use.Target)
}
