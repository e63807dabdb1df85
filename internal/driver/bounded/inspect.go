package bounded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sort"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/volume"
)

// Inspect implements volume.Inspector.
func (d *Driver) Inspect(v *volume.Volume, health *volume.Health) {
	staged, _ := mount.Is(v.StagePath)
	f, r, err := d.find(v)
	if staged && f.inspectDevice(v, health) {
		return
	}
	if err != nil {
		f.addMissing(v, f.image(), err, health)
		return
	}
	f.inspectImage(v, r, staged, health)
}

// inspectDevice reports whether a mounted volume has lost its image or its pool.
func (f files) inspectDevice(v *volume.Volume, health *volume.Health) (broken bool) {
	backing, deleted := loop.Backing(v.Device)
	if filepath.Base(backing) != filepath.Base(f.image()) { // it has just been unmounted
		return false
	}
	errPool := f.pool.Check()
	if errPool == nil {
		errPool = f.pool.working()
	}
	save := fmt.Sprintf(
		"stop its writers, flush it with `sync -f %s`, copy %s to a new file, and give that the image's name",
		v.StagePath,
		v.Device,
	)
	const lastCopy = "%s was deleted while the volume was mounted, so its data lasts only until it is unmounted; " +
		"to save it, %s"
	switch inPlace := f.pool.Path != "" && isFile(f.image()); {
	case deleted && errPool != nil:
		health.Add(volume.FaultImageDeleted, lastCopy+"; also, %v", backing, save, errPool)
	case deleted && !inPlace:
		health.Add(volume.FaultImageDeleted, lastCopy, f.image(), save)
	case errors.Is(errPool, errPoolFailed):
		health.Add(volume.FaultShutDown, "%v", errPool)
	case deleted:
		health.Add(volume.FaultImageReplaced, "%s was replaced while the volume was mounted; from its next mount it "+
			"has the new file, and what is only in the old one is lost; to keep that, %s", f.image(), save)
	case inPlace && loop.HoldsAnother(v.Device, f.image()):
		health.Add(volume.FaultImageReplaced, "it is mounted from %s, and %s is another file, which does not get what "+
			"is written; stop its pods and, to keep what they wrote, copy the first over the second", backing, f.image())
	default:
		return false
	}
	return true
}

// addMissing reports why a volume was not found. Data is its image or its directory.
func (f files) addMissing(v *volume.Volume, data string, err error, health *volume.Health) {
	if f.onlyRecordLost(v, data) {
		health.Mendable = true
		health.Add(volume.FaultMissing, "%s is missing; `berth sync` writes it again", f.record())
		return
	}
	health.Add(volume.FaultMissing, "%v", err)
}

// onlyRecordLost reports whether a volume's record can be written again from the database. A
// spec that only refers to the volume may not say how it was made.
func (f files) onlyRecordLost(v *volume.Volume, data string) bool {
	return f.pool.Path != "" && f.pool.Check() == nil && exists(data) && !exists(f.record()) && !v.MustExist &&
		v.Capacity > 0
}

func (f files) rewriteRecord(v *volume.Volume) error {
	o, err := parse(v.Spec)
	if err != nil {
		return err
	}
	if UnderQuota(v.Spec) {
		o.fsType = raw
	}
	return f.write(Record{Version: recordVersion, FSType: o.fsType, Capacity: v.Capacity, Thin: o.thin, Spec: v.Spec})
}

func (f files) inspectImage(v *volume.Volume, r Record, staged bool, health *volume.Health) {
	image, err := os.Open(f.image())
	if err != nil {
		health.Add(volume.FaultMissing, "%v", err)
		return
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		health.Add(volume.FaultMissing, "%v", err)
		return
	}
	size := info.Size()
	if staged && !v.Block && v.Device != "" {
		if span, err := filesystem.Unfilled(v.StagePath, v.Device); err == nil && span > 0 {
			size = min(size, span)
		}
	}
	if size < imageSize(r.FSType, v.Capacity) {
		first, _ := parse(r.Spec) // it was valid when the volume was made
		if cutShort := size < imageSize(r.FSType, min(capacityFor(r.FSType, first.size), v.Capacity)); cutShort {
			health.Add(volume.FaultMissing, "%s is shorter than it has ever been, as after an interrupted copy; "+
				"restore it", f.image())
			return
		}
		health.Holds = capacityOf(r.FSType, size)
	}
	switch holes := holesIn(f.image()); {
	case r.Thin:
		f.pool.inspectRoom(health)
	case holes > 0:
		health.Mendable = true
		health.Add(volume.FaultNotReserved, "%s of its space is no longer reserved, as after a sparse copy or a trim; "+
			"`berth sync` reserves it again once pool %s has that much free", volume.FormatSize(holes), f.pool.Name)
	case filesystem.CopiesOnWrite(image):
		health.Add(volume.FaultNotReserved, "its space is not reserved, since btrfs copies %s on write; "+
			"while it is not mounted, replace that with a copy made into an empty file that has `chattr +C`", f.image())
	case filesystem.SharesBlocks(image):
		health.Add(volume.FaultNotReserved, "its space is not reserved, since %s shares blocks with a "+
			"reflink copy or a snapshot; delete that, or replace the image "+
			"with a `cp --reflink=never` of it while it is not mounted",
			f.image())
	}
}

// capacityOf returns the largest capacity for which an image of this size is enough.
func capacityOf(t filesystem.Type, size int64) int64 {
	sectors := sort.Search(int(size/sectorSize), func(below int) bool {
		return imageSize(t, int64(below+1)*sectorSize) > size
	})
	return int64(sectors) * sectorSize
}

// inspectRoom reports a full pool, for a volume that has nothing reserved in it.
func (p Pool) inspectRoom(health *volume.Health) {
	p.KeepFree = 0 // volumes that exist may use it
	if space, err := p.space(); err == nil && space.Free < mib {
		health.Add(volume.FaultPoolFull, "pool %s is full, and this volume has no space reserved, so its writes fail; "+
			"free some space in %s", p.Name, p.Path)
	}
}

// Mend implements volume.Mender.
func (d *Driver) Mend(_ context.Context, v *volume.Volume) error {
	f, r, err := d.find(v)
	if err != nil && f.onlyRecordLost(v, f.image()) {
		return f.rewriteRecord(v)
	}
	if err != nil || r.Thin {
		return err
	}
	return f.reserveAgain()
}

// Inspect implements volume.Inspector.
func (q *Quota) Inspect(v *volume.Volume, health *volume.Health) {
	f, r, err := q.find(v)
	if errors.Is(err, quota.ErrNotEnforced) && r.Version != 0 {
		health.Add(volume.FaultNotLimited, "%v", err)
		return
	} else if err != nil {
		f.addMissing(v, f.directory(), err, health)
		return
	}
	f.pool.inspectRoom(health)
	switch tally, err := quota.Measure(f.directory()); {
	case errors.Is(err, quota.ErrNoGroup) && f.pool.onBtrfs():
		health.Add(volume.FaultNotLimited, "it has no size limit, since %s is a plain directory, as after a copy; "+
			"while it is not mounted, copy its contents into a new `btrfs subvolume create`, "+
			"and give the subvolume that name",
			f.directory())
	case err != nil, tally.Limit < quotaFor(min(r.Capacity, v.Capacity)), tally.Limit > quotaFor(r.Capacity):
		health.Mendable = true
		health.Add(volume.FaultNotLimited, "%s has lost its size limit, as after a copy; `berth sync` sets it again",
			f.directory())
	case health.Usage == nil:
		health.Usage = &volume.Usage{
			Bytes:     tally.Limit,
			UsedBytes: tally.Used,
			FreeBytes: max(0, tally.Limit-tally.Used),
		}
	}
	if r.Capacity < v.Capacity {
		health.Holds = r.Capacity
	}
}

// Mend implements volume.Mender.
func (q *Quota) Mend(ctx context.Context, v *volume.Volume) error {
	f, r, err := q.find(v)
	if err != nil && f.onlyRecordLost(v, f.directory()) {
		return f.rewriteRecord(v)
	} else if err != nil {
		return err
	}
	if err := quota.Enrol(ctx, f.directory()); err != nil {
		return err
	}
	return f.limit(r)
}
