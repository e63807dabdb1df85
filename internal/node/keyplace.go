package node

import (
	"cmp"
	"slices"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// checkKeyPlace refuses a key file in a volume or in a pool. Deleting that volume, or rolling it back, would lose the
// key, and two volumes with each other's keys could never be opened again. The path may be empty. A volume
// outside the pools is recognised only while it is mounted.
func (in *Inspector) checkKeyPlace(keyFile string) error {
	if keyFile == "" {
		return nil
	}
	path, err := config.Resolve(keyFile)
	if err != nil {
		return volume.Errorf(volume.ErrNoKey, "the key file %s cannot be read: %w", keyFile, err)
	}
	mounts, err := mount.ReadTable()
	if err != nil {
		return err
	}
	volumes, err := in.store.Volumes()
	if err != nil {
		return err
	}
	const advice = "keep it outside Berth's volumes and pools, as in /etc/berth/keys"
	points := mounts.Showing(path)
	showsKey := func(point string) bool { return slices.Contains(points, point) }
	for _, v := range volumes {
		// A host path is only a view of a directory that is there without Berth.
		if v.Plan.Driver != volume.HostPath && slices.ContainsFunc(in.mountPoints(v), showsKey) {
			return volume.Errorf(volume.ErrRefused, "the key file %s is in volume %s, and would be lost with it; %s",
				keyFile, cmp.Or(v.Spec.KnownAs(), v.Spec.Name), advice)
		}
	}
	for _, p := range in.config.Pools {
		if dir, err := config.Resolve(p.Path); err == nil && mounts.Place(path).Within(mounts.Place(dir)) {
			return volume.Errorf(volume.ErrRefused, "the key file %s is in pool %s, beside the data that it is to "+
				"protect; %s", keyFile, p.Name, advice)
		}
	}
	return nil
}
