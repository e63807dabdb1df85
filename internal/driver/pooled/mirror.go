package pooled

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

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
	if v.Block { // One class may serve both volume modes.
		v.Journal.Note("NotMirrored", "logCollectCopy has no effect, since a raw device has no files to collect")
		return nil
	}
	if v.Mirror == "" || lostMirror(v) {
		path, err := b.mirrorPath(v)
		if err != nil {
			return err
		}
		v.Mirror = path
		if err := v.Journal.Save(v.DriverState); err != nil {
			return err
		}
	}
	// Unstaging another volume may remove the parent directory meanwhile, so try twice.
	err := os.MkdirAll(v.Mirror, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(v.Mirror, 0o755)
	}
	if err != nil {
		return fmt.Errorf("mirror for log collectors (see --collect-dir): %w", err)
	}
	return mount.Ensure(v.StagePath, v.Mirror, true)
}

// mirrorPath chooses where a volume is mirrored. All paths have the same depth, so that one pattern finds them.
func (b Base) mirrorPath(v *volume.Volume) (string, error) {
	originals, err := rootdir.Originals(b.Config.Root)
	if err != nil {
		return "", err
	}
	var suffix string
	if len(originals) > 0 { // This root is a copy, and its originals have pods and claims of the same names.
		suffix = "-" + volume.Digest(8, b.Config.Root)
	}
	byID := filepath.Join(b.Config.CollectDir, "volumes"+suffix, string(v.ID))
	var dir, name string
	if v.Pod != nil {
		dir, name = mirrorName(*v.Pod, suffix), v.Name
	} else if claim, err := b.claimOf(v); err != nil || claim == "" {
		return byID, err
	} else {
		dir, name, _ = strings.Cut(claim, "/")
		dir += "_claims" + suffix
	}
	if !validMirrorNames(dir, name) {
		return "", volume.Errorf(volume.ErrInvalid, "%q and %q cannot be the names of a mirror", dir, name)
	}
	path := filepath.Join(b.Config.CollectDir, dir, name)
	if v.Pod == nil && showsAnother(path, v) {
		v.Journal.Note("MirrorTaken", "another volume is mirrored at "+path+", so this one is at "+byID)
		return byID, nil
	}
	return path, nil
}

// claimOf returns the "namespace/name" of a persistent volume's claim, or "" if it has never had one. Kubelet does not
// name the claim, so after the loss of a node's database only the pool's record has it.
func (b Base) claimOf(v *volume.Volume) (string, error) {
	if v.Claim != "" {
		return v.Claim, nil
	}
	e, err := b.Locate(v)
	if err != nil {
		return "", err
	}
	r, err := e.ReadRecord()
	return r.Spec.Claim, err
}

// lostMirror reports whether another volume has taken the path that is on record for this one, as after a reboot.
func lostMirror(v *volume.Volume) bool { return v.Pod == nil && showsAnother(v.Mirror, v) }

// showsAnother reports whether something other than the staged volume is mounted at path. In a cluster two volumes can
// go by one claim's name, if the first was retained and given to another claim.
func showsAnother(path string, v *volume.Volume) bool {
	for _, point := range []string{path, v.StagePath} {
		if mounted, err := mount.Is(point); err != nil || !mounted {
			return false
		}
	}
	shown, errShown := os.Stat(path)
	staged, errStaged := os.Stat(v.StagePath)
	return errShown == nil && errStaged == nil && !os.SameFile(shown, staged)
}

// validMirrorNames reports whether both names are single path elements, which cannot lead out of the directory.
func validMirrorNames(dir, name string) bool {
	return dir == filepath.Base(dir) && name == filepath.Base(name) && filepath.IsLocal(name) && name != "."
}

// mirrorName names the directory of a pod's mirrors. Where that would be too long for a
// file name, the pod's name is cut short; its UID still tells it from others.
func mirrorName(pod volume.Pod, suffix string) string {
	room := max(0, unix.NAME_MAX-len(pod.Namespace+"__"+pod.UID+suffix))
	return pod.Namespace + "_" + pod.Name[:min(len(pod.Name), room)] + "_" + pod.UID + suffix
}

func unmirror(v *volume.Volume) error {
	if v.Mirror == "" || lostMirror(v) {
		v.Mirror = ""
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
	_ = unix.Rmdir(filepath.Dir(v.Mirror)) // This fails while the directory has other mirrors.
	v.Mirror = ""
	return nil
}
