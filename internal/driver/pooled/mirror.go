package pooled

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/volume"
)

// Mirror shows a staged volume, read-only, to log collectors, if it asks for that.
func (b Base) Mirror(v *volume.Volume) error {
	if o, err := Parse(v.Spec); err != nil || !o.Mirror {
		return err
	}
	if v.Mirror == "" {
		originals, err := rootdir.Originals(b.Config.Root)
		if err != nil {
			return err
		}
		var suffix string
		if len(originals) > 0 { // which have the same pods
			suffix = "-" + volume.Digest(8, b.Config.Root)
		}
		pod := mirrorName(*v.Pod, suffix)
		if pod != filepath.Base(pod) || v.Name != filepath.Base(v.Name) || !filepath.IsLocal(v.Name) || v.Name == "." {
			return volume.Errorf(volume.ErrInvalid, "%q and %q cannot be the names of a mirror", pod, v.Name)
		}
		v.Mirror = filepath.Join(b.Config.CollectDir, pod, v.Name)
		if err := v.Journal.Save(v.Facts); err != nil {
			return err
		}
	}
	// Making the leaf too survives another of the pod's volumes removing the parent.
	err := os.MkdirAll(v.Mirror, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(v.Mirror, 0o755)
	}
	if err != nil {
		return fmt.Errorf("mirror for log collectors (see --collect-dir): %w", err)
	}
	return mount.Ensure(v.StagePath, v.Mirror, true)
}

// mirrorName names the directory of a pod's mirrors. Where that would be too long for a
// file name, the pod's name is cut short; its UID still tells it from others.
func mirrorName(pod volume.Pod, suffix string) string {
	room := max(0, unix.NAME_MAX-len(pod.Namespace+"__"+pod.UID+suffix))
	return pod.Namespace + "_" + pod.Name[:min(len(pod.Name), room)] + "_" + pod.UID + suffix
}

func unmirror(v *volume.Volume) error {
	if v.Mirror == "" {
		return nil
	}
	// A collector that keeps a file open must not keep the mirror in sight. The
	// image stays until it lets go.
	if err := mount.UnmountTop(v.Mirror); errors.Is(err, unix.EBUSY) {
		_ = unix.Unmount(v.Mirror, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if pool.Exists(v.Mirror) {
		if err := mount.Remove(v.Mirror); err != nil && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	_ = unix.Rmdir(filepath.Dir(v.Mirror)) // stays while it has the pod's other volumes
	v.Mirror = ""
	return nil
}
