package node

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Flex drivers take a volume's name from the last part of the directory that they are given, but over CSI every target
// ends in "mount". So such a driver is given a driverDir, which is a directory in the root that is laid out as kubelet
// lays out a FlexVolume's. The manager then exposes that directory at the target.

// driverDir returns the driverDir for a use, or "" if the driver can be given the target itself.
func (j *job) driverDir(use volume.Use) string {
	if use.DriverDirName == "" || !j.m.Drivers.IsExternal(j.Plan.Driver) {
		return ""
	}
	pod, kind := cmp.Or(use.Pod.UID, volume.Digest(32, use.Target)), strings.ReplaceAll(j.Plan.Driver, "/", "~")
	if j.Spec.Pod != nil {
		kind += "~inline" // An inline volume may have the same name as one of the pod's PVs.
	}
	name := use.DriverDirName
	isFileName := name == filepath.Base(name) && filepath.IsLocal(name) && name != "." && len(name) <= unix.NAME_MAX
	if !isFileName {
		name = string(volume.IDFor(name))
	}
	dir := filepath.Join(j.m.Config.Root, "pods", string(volume.IDFor(pod)), "volumes", kind, name)
	for _, other := range j.Uses {
		if other.DriverDir == dir { // The same pod has the volume at another target too.
			return filepath.Join(filepath.Dir(dir)+"~"+volume.Digest(8, use.Target), name)
		}
	}
	return dir
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSymlink
}

// expose makes what a driver has put at dir appear at the target. A symlink is passed on as a symlink, since only the
// host may be able to follow it.
func expose(dir, target string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	if !isLink(dir) {
		return mount.Ensure(dir, target, false) // A bind mount of a read-only mount is read-only too.
	}
	if err := mount.Remove(target); err != nil {
		return err
	}
	return os.Symlink(dir, target)
}

// isExposed reports whether expose has been done for the target.
func isExposed(target string) bool {
	mounted, _ := mount.Is(target)
	return mounted || isLink(target)
}

// removeParents removes the directories above a driverDir, as far as they are empty.
func removeParents(dir string) {
	for range 3 { // These are the driver's directory, "volumes" and the pod's directory.
		dir = filepath.Dir(dir)
		_ = unix.Rmdir(dir)
	}
}

// unmountLostDriverDirs unmounts the driverDir behind a target of kubelet's that is not on record.
func (m *Manager) unmountLostDriverDirs(target string) error {
	parsed := volume.ParseCSITarget(target)
	uid, name := parsed.PodUID, parsed.Name
	if uid == "" {
		return nil
	}
	if records, err := m.Store.VolumesOfPod(uid); err != nil {
		return err
	} else if slices.ContainsFunc(records, func(v *store.Volume) bool { return hasDriverDir(v, uid, name) }) {
		return nil
	}
	volumes := filepath.Join(m.Config.Root, "pods", string(volume.IDFor(uid)), "volumes")
	kinds, err := os.ReadDir(volumes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, kind := range kinds {
		dir := filepath.Join(volumes, kind.Name(), name)
		if mounted, _ := mount.Is(dir); mounted {
			err = errors.Join(err, mount.Remove(dir))
			removeParents(dir)
		}
	}
	return err
}

func hasDriverDir(v *store.Volume, uid, name string) bool {
	return slices.ContainsFunc(v.Uses, func(u *store.Use) bool {
		return u.Pod.UID == uid && filepath.Base(u.Dir()) == name
	})
}
