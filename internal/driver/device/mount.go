// Package device holds the code that the drivers of block devices share. It mounts a device, decides whether it may be
// formatted, publishes it as a raw block volume and grows its filesystem.
package device

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Open mounts the filesystem on the volume's device as a detached mount, which Place can then attach. The volume's own
// mount options come after the given ones, so they take precedence.
func Open(v *volume.Volume, fsType filesystem.Type, use volume.Use, options ...string) (*mount.Tree, error) {
	options = slices.Concat(options, v.MountOptions)
	if v.ReadOnly || v.StagedReadOnly {
		options = append(options, "ro")
	}
	v.SELinuxLabel = use.SELinuxLabel
	if v.SELinuxLabel != "" {
		options = append(options, "context="+v.SELinuxLabel)
	}
	return mount.New(string(fsType), v.Device, options)
}

// Place creates dir and attaches a detached mount there, unless the context has ended. It always closes the tree.
func Place(ctx context.Context, tree *mount.Tree, dir string) error {
	defer tree.Close()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := mount.MakePoint(dir, true); err != nil {
		return err
	}
	return tree.Attach(dir)
}

// ExplainMountFailure adds the likely cause and a remedy to the error from mounting device. Path is the argument that a
// repair tool needs: the device itself, or its image file.
func ExplainMountFailure(ctx context.Context, err error, fsType filesystem.Type, device, path string) error {
	if twin := mountedWithSameUUID(ctx, fsType, device); twin != "" {
		tool := "xfs_admin -U generate"
		if fsType == filesystem.Btrfs {
			tool = "btrfstune -m"
		}
		return fmt.Errorf("%w; it has the same filesystem UUID as %s, which is mounted; unmount that, "+
			"or if this is a copy and not a second path to the same drive, "+
			"give it a UUID of its own with `%s %s`", err, twin, tool, path)
	}
	if !filesystem.Damaged(err) {
		return err
	}
	return fmt.Errorf("%w; nothing was changed: %s", err, filesystem.RepairHint(fsType, path))
}

// mountedWithSameUUID returns another mounted device whose filesystem has the same UUID, or "" if there is none. XFS
// and btrfs may refuse to mount such a duplicate.
func mountedWithSameUUID(ctx context.Context, fsType filesystem.Type, device string) string {
	if fsType != filesystem.XFS && fsType != filesystem.Btrfs {
		return ""
	}
	own, errProbe := block.Probe(ctx, device)
	table, errTable := mount.ReadTable()
	if errProbe != nil || errTable != nil || own.UUID == "" {
		return ""
	}
	seen := map[string]bool{device: true}
	for _, m := range table {
		if m.FSType != string(fsType) || seen[m.Source] {
			continue
		}
		seen[m.Source] = true
		if other, err := block.Probe(ctx, m.Source); err == nil && other.UUID == own.UUID {
			return m.Source
		}
	}
	return ""
}

// BindPublisher implements Publish and Unpublish with a bind mount of the stage path. Drivers embed it.
type BindPublisher struct{}

// Publish bind-mounts the staged volume at the target.
func (BindPublisher) Publish(_ context.Context, v *volume.Volume, use volume.Use) error {
	if mounted, err := mount.Is(v.StagePath); err != nil {
		return err
	} else if !mounted {
		return fmt.Errorf("nothing is mounted at %s", v.StagePath)
	}
	if v.Block && !use.Writable() {
		return publishReadOnlyLoop(v, use.Target)
	}
	return mount.Ensure(v.StagePath, use.Target, !use.Writable())
}

// Unpublish undoes Publish.
func (BindPublisher) Unpublish(_ context.Context, _ *volume.Volume, use volume.Use) error {
	return mount.Unmount(use.Target)
}
