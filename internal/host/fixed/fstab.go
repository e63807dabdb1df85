package fixed

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/mountpoint"
	"github.com/berth-storage/berth/internal/linux/tool"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// A mount that comes through mount(8) lasts for as long as its path is mounted. Berth never mounts it again unasked,
// since that is up to fstab and systemd.

// ParseLine reads the source, the target and the options of a line in fstab.
func ParseLine(source, target string, options []string) (Request, error) {
	// If the working directory has a file of the volume's name, mount(8) passes that file's absolute path.
	line := Request{Namespace: metav1.NamespaceDefault, Name: filepath.Base(source), Path: target}
	for _, option := range volume.SplitMountOptions(options...) {
		switch key, value, _ := strings.Cut(option, "="); {
		case key == "namespace":
			line.Namespace = value
		case option == "ro", option == "rw":
			line.ReadOnly = option == "ro"
		case option == "remount":
			return line, volume.Errorf(volume.ErrInvalid, "a volume cannot be remounted; unmount it and mount it again")
		case mount.AppliesToDirectory(option):
			line.Flags = append(line.Flags, option)
		default:
			return line, volume.Errorf(volume.ErrInvalid, "%q is not an option for one mount of a volume; "+
				"options of its filesystem are given to `berth volume create`, as -o mountOptions=%[1]s", option)
		}
	}
	return line, nil
}

// GuardEarly guards a line's directory before anything else is tried, so that no service writes there even if the
// root or the volume is missing. Mounting reports whatever is wrong with the directory.
func GuardEarly(line Request) {
	if path, err := resolve(line.Path); err == nil && tree.IsEmpty(path) {
		_, _ = mountpoint.Guard(path)
	}
}

// MountLine mounts a line of fstab. It succeeds if that is mounted already, since `mount -a` cannot tell.
func MountLine(ctx context.Context, h *host.Host, line Request) error {
	path, isNew, err := mountAs(ctx, h, line, volume.OwnerFstab)
	if err != nil || !isNew {
		return err
	}
	// The kernel shows the mount as ext4 or XFS. This entry in libmount's own table has umount(8) call umount.berth.
	_, err = tool.Run(ctx, "mount", "--internal-only", "--fake", "--bind", "-o", "helper=berth", "--", path, path)
	if err != nil {
		h.Report.Note(fmt.Sprintf("after umount, only `berth sync` or `berth serve` releases the volume: %v", err))
	}
	return nil
}

// UnmountPath does what umount(8) would have done without a helper, which includes updating libmount's table.
func UnmountPath(ctx context.Context, path string, flags []string) error {
	_, err := tool.Run(ctx, "umount", slices.Concat([]string{"--internal-only"}, flags, []string{"--", path})...)
	return err
}

// ReleaseLine releases the volume that was at a path, after UnmountPath.
func ReleaseLine(ctx context.Context, h *host.Host, path string) error {
	var moving []volume.ID
	defer func() { reconcile.FinishQuickMoves(ctx, h, moving) }()
	return withPath(ctx, h, path, func(m *host.FixedMount) error {
		if m == nil || !h.PodTerminated(m.Pod) {
			return nil
		}
		moving = reconcile.MovingVolumes(h, m.Pod)
		return reconcile.Change(ctx, h, func() error { return reconcile.AdviseSync(reconcile.Pod(ctx, h, m.Pod)) })
	})
}
