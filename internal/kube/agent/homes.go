package agent

import (
	"fmt"
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// A hand-written local PV names only a path, which may later lead to another disk. So while the PV has a claim, the
// agent records its home, which is the filesystem or drive behind that path. The PV's wipe then goes to that disk and
// no other. The homes are stored in the node's report.

// homes returns the home of each wipeable PV, by the PV's UID, for the node's next report.
func (a *agent) homes(report *berthv1.Assignment) (homes map[types.UID]berthv1.Home) {
	for uid, path := range report.Spec.Wipeable {
		home := recordedHome(report, uid)
		_ = a.onHost(func() error { // If the path cannot be read now, the recorded home stays.
			now, err := homeOf(path)
			if err == nil && mayReplace(home, now) {
				home = now
			}
			return err
		})
		if home == (volume.Home{}) {
			continue
		} else if homes == nil {
			homes = map[types.UID]berthv1.Home{}
		}
		homes[uid] = api.HomeToV1(home)
	}
	return homes
}

func recordedHome(report *berthv1.Assignment, uid types.UID) volume.Home {
	return api.HomeFromV1(report.Inventory().Homes[uid])
}

// homeOf returns the filesystem of a directory. Of a device it returns the drive's id, with no mount point.
func homeOf(path string) (home volume.Home, err error) {
	if err := mount.CheckResponsive(path); err != nil {
		return home, err
	}
	if number, err := block.Number(path); err == nil {
		return volume.Home{ID: string(block.Identify(number))}, nil
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return home, err
	}
	home.MountPoint, home.ID, err = filesystem.Holding(path)
	return home, err
}

// mayReplace reports whether a PV's present home replaces its recorded one. It does if none was recorded, or if the PV
// was first seen before its disk was mounted.
func mayReplace(was, now volume.Home) bool {
	return was == volume.Home{} || was.MountPoint != "" && now.Covers(was)
}

// checkHome fails if a PV's path no longer leads to its recorded home.
func checkHome(path string, was, now volume.Home) error {
	const advice = "or erase the data by hand and delete the PV"
	switch {
	case was == now, mayReplace(was, now):
		return nil
	case was.MountPoint == "":
		return fmt.Errorf("%s was the drive %s, and no other is wiped in its place; connect that drive, %s",
			path, was.ID, advice)
	case !was.Is(now):
		return fmt.Errorf("%s was on the disk mounted at %s, and no other is wiped in its place; mount that disk, %s",
			path, was.MountPoint, advice)
	}
	return nil
}

// checkWipeTarget fails if the path to wipe no longer leads to the PV's recorded home. Call it through onHost.
func (a *agent) checkWipeTarget(v *berthv1.Volume, path string) error {
	now, err := homeOf(path)
	if err != nil {
		return err
	}
	return checkHome(path, recordedHome(a.assignments.Get(api.ReportName(a.m.Config.NodeName)), v.PVUID), now)
}
