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

// This file ties each hand-written local PV to the disk that it is on while it has a claim, so that
// its wipe goes to that disk and no other. The ties are kept in the node's report.

// homes returns the ties for the node's next report.
func (a *agent) homes(report *berthv1.Assignment) (homes map[types.UID]berthv1.Home) {
	for uid, path := range report.Spec.Wipeable {
		home := recordedHome(report, uid)
		_ = a.onHost(func() error { // a path that cannot be read now keeps its tie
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
	if err := mount.Answers(path); err != nil {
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

// mayReplace reports whether a PV is to be tied to where it is now. That is so if it has no tie,
// or if it was first seen before its disk was mounted.
func mayReplace(was, now volume.Home) bool {
	return was == volume.Home{} || was.MountPoint != "" && now.Covers(was)
}

// checkHome fails if a PV's path no longer leads to the disk that it was tied to.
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

// checkWipeTarget does that for a wipe. Call it on the host.
func (a *agent) checkWipeTarget(v *berthv1.Volume, path string) error {
	now, err := homeOf(path)
	if err != nil {
		return err
	}
	return checkHome(path, recordedHome(a.assignments.Get(api.ReportName(a.m.Config.NodeName)), v.PVUID), now)
}
