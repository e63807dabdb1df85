// Package projected is the driver of configMap, secret, downwardAPI and projected volumes. Each is a tmpfs that is
// mounted read-only, and holds the files that the use's owner has brought.
package projected

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Driver is the driver. It reads no object itself, so naming it in a manifest or a CSI request gives access to nothing.
type Driver struct{}

var errNamed = volume.Errorf(volume.ErrInvalid,
	"driver %s cannot be asked for by name; use a configMap, secret, downwardAPI or projected volume", volume.Projected)

// Plan implements volume.Driver.
func (Driver) Plan(_ context.Context, spec volume.Spec) (volume.Plan, error) {
	if spec.Pod == nil || spec.Block || len(spec.Options) > 0 {
		return volume.Plan{}, errNamed
	}
	return volume.Plan{}, nil
}

// Publish implements volume.Driver. The tmpfs is filled before it is attached, so it is never seen incomplete.
func (Driver) Publish(ctx context.Context, _ *volume.Volume, use volume.Use) error {
	if use.Projection == nil {
		return errNamed
	}
	if mounted, err := mount.Is(use.Target); err != nil || mounted {
		return err
	}
	tree, err := newTmpfs(use)
	if err != nil {
		return err
	}
	if err = layoutFor(use).write(ctx, tree.Path()); err == nil {
		err = tree.ReadOnly()
	}
	if err != nil {
		tree.Close()
		return err
	}
	return device.Place(ctx, tree, use.Target)
}

func newTmpfs(use volume.Use) (*mount.Tree, error) {
	l := layoutFor(use)
	options := []string{"nosuid", "nodev", fmt.Sprintf("mode=%o", dirMode), fmt.Sprint("gid=", l.group)}
	if use.SELinuxLabel != "" {
		options = append(options, "context="+use.SELinuxLabel)
	}
	if tree, err := mount.New("tmpfs", "tmpfs", append(options, "noswap")); err == nil {
		return tree, nil
	}
	return mount.New("tmpfs", "tmpfs", options) // The option needs Linux 6.4, and is refused in a user namespace.
}

// Update implements volume.Updater.
func (Driver) Update(ctx context.Context, use volume.Use) (changed bool, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(use.Target, &st); err != nil {
		return false, fmt.Errorf("%s: %w", use.Target, err)
	} else if st.Type != unix.TMPFS_MAGIC {
		return false, fmt.Errorf("another filesystem has been mounted on %s; unmount that", use.Target)
	}
	l := layoutFor(use)
	found, err := l.survey(use.Target)
	if err != nil || found.upToDate() {
		return false, err
	}
	if l.Pinned {
		return false, volume.Errorf(volume.ErrInUse, "they would be taken from under a subPath or an inner mount "+
			"of the command that is running; its next run gets the new ones")
	}
	// The target stays read-only throughout. Only this process has the writable copy of its mount.
	tree, err := mount.Clone(unix.AT_FDCWD, use.Target)
	if err != nil {
		return false, err
	}
	defer tree.Close()
	if err := tree.SetFlags([]string{"rw"}); err != nil {
		return false, err
	}
	return !found.sameFiles, l.write(ctx, tree.Path())
}

// Unpublish implements volume.Driver.
func (Driver) Unpublish(_ context.Context, _ *volume.Volume, use volume.Use) error {
	return mount.Unmount(use.Target)
}
