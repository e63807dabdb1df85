package local

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/volume"
)

// checkHome records the filesystem on which a directory is first found, its home, and fails if the directory is later
// found on another. While a disk is not mounted, the same path may lead to a directory beneath the mount point.
func checkHome(v *volume.Volume, dir string) error {
	mountPoint, id, err := filesystem.Holding(dir)
	if err != nil {
		return err
	}
	now := volume.Home{MountPoint: mountPoint, ID: id}
	if usedWithoutHome(v) {
		if v.Home, err = inferHome(v, dir, now); err != nil || v.Home.MountPoint == "" {
			return err
		}
	}
	was := v.Home
	// A PV may be applied before its disk is mounted, as long as no pod has used the directory beneath the mount point.
	diskArrived := now.Covers(was) && v.Content != volume.ContentUsed
	if was.MountPoint != "" && !was.Is(now) && !diskArrived {
		return fmt.Errorf("%s was on the disk mounted at %s, and is now on another filesystem, mounted at %s; "+
			"mount the right disk or, if the data was moved, set the PV's reclaim policy to Retain, "+
			"delete its pods, its claim and the PV, and apply them again",
			dir, was.MountPoint, now.MountPoint)
	}
	v.Home = now
	return nil
}

// usedWithoutHome reports whether a volume was used by a version of Berth that did not record its filesystem.
func usedWithoutHome(v *volume.Volume) bool {
	return !foundBefore(v) && v.Content == volume.ContentUsed
}

// inferHome works out the home of a volume for which usedWithoutHome is true. Now is the filesystem that its path leads
// to at present. The volume's stage mount is the best evidence. If it is not staged and the directory is empty, nothing
// can be concluded, and the result is the zero Home.
func inferHome(v *volume.Volume, dir string, now volume.Home) (volume.Home, error) {
	staged, err := mount.Is(v.StagePath)
	if err != nil || !staged && tree.IsEmpty(dir) {
		return volume.Home{}, err
	}
	if !staged || rootdir.Same(v.StagePath, dir) {
		return now, nil
	}
	mounts, err := mount.ReadTable()
	if err != nil {
		return volume.Home{}, err
	}
	_, id, err := filesystem.Holding(v.StagePath)
	if err != nil {
		return volume.Home{}, err
	}
	// The disk was mounted at the part of the path that does not lie within its filesystem.
	mountPoint := strings.TrimSuffix(dir, mounts.Place(v.StagePath).Inside())
	return volume.Home{MountPoint: cmp.Or(mountPoint, "/"), ID: id}, nil
}
