package pooled

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/volume"
)

// Mirror bind-mounts a staged volume read-only in the directory for log collectors, if it has logCollectCopy set.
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
		if len(originals) > 0 { // This root is a copy, and its originals have pods of the same names.
			suffix = "-" + volume.Digest(8, b.Config.Root)
		}
		pod := mirrorName(*v.Pod, suffix)
		if !validMirrorNames(pod, v.Name) {
			return volume.Errorf(volume.ErrInvalid, "%q and %q cannot be the names of a mirror", pod, v.Name)
		}
		v.Mirror = filepath.Join(b.Config.CollectDir, pod, v.Name)
		if err := v.Journal.Save(v.DriverState); err != nil {
			return err
		}
	}
	// Unstaging another of the pod's volumes may remove the parent directory meanwhile, so try twice.
	err := os.MkdirAll(v.Mirror, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(v.Mirror, 0o755)
	}
	if err != nil {
		return fmt.Errorf("mirror for log collectors (see --collect-dir): %w", err)
	}
	return mount.Ensure(v.StagePath, v.Mirror, true)
}

// validMirrorNames reports whether both names are single path elements, which cannot lead out of the directory.
func validMirrorNames(pod, name string) bool {
	return pod == filepath.Base(pod) && name == filepath.Base(name) && filepath.IsLocal(name) && name != "."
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
	// A collector that keeps a file open must not block this, so a busy mirror is unmounted lazily. The image stays in
	// use until the collector closes the file.
	if err := mount.UnmountTop(v.Mirror); errors.Is(err, unix.EBUSY) {
		slog.Info("forcing an unmount", "volume", v.ID, "path", v.Mirror, "reason", "the log mirror is busy")
		_ = unix.Unmount(v.Mirror, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if pool.Exists(v.Mirror) {
		if err := mount.Remove(v.Mirror); err != nil && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	_ = unix.Rmdir(filepath.Dir(v.Mirror)) // This fails while the pod has other mirrors.
	v.Mirror = ""
	return nil
}
