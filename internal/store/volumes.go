package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// Progress is how far one step of a volume's life has got.
type Progress string

// The states of Progress.
const (
	Undone    Progress = ""
	Uncertain Progress = "uncertain" // begun, in one direction or the other
	Done      Progress = "done"
)

// A Step is the record of one step that may leave a mount.
type Step struct {
	Progress Progress `json:"progress,omitempty"`
	// Mounted is whether the step, when it was last done, left a mount.
	Mounted bool `json:"mounted,omitempty"`
	// Boot is the kernel's boot id at that time.
	Boot string `json:"boot,omitempty"`
	// Device is the number that the volume's device had then, if it was staged from one.
	Device uint64 `json:"device,omitempty"`
}

// A Volume is the journal of one volume. Change it only under its lock.
type Volume struct {
	Spec  volume.Spec  `json:"spec"`
	Plan  volume.Plan  `json:"plan"`
	Facts volume.Facts `json:"facts"`

	Provision Progress `json:"provision,omitempty"`
	Attach    Progress `json:"attach,omitempty"`
	Stage     Step     `json:"stage,omitzero"`
	Link      Link     `json:"link,omitempty"`
	Uses      []*Use   `json:"uses,omitempty"`

	Created time.Time `json:"created"`
	// Served is set once a workload has had the volume, so that it may hold data.
	Served bool `json:"served,omitempty"`
	// Inherited is set while it may have uses of which only a lost database knew.
	Inherited bool `json:"inherited,omitempty"`
	// Copied is set on a record that came with a copy of the root. Its storage is the original's
	// until that is taken over.
	Copied bool `json:"copied,omitempty"`
	// Expires is when an inline volume whose pod has gone is to be deleted.
	Expires time.Time `json:"expires,omitzero"`
	// Deleting is set once the volume's storage is to be destroyed.
	Deleting bool    `json:"deleting,omitempty"`
	Growth   *Growth `json:"growth,omitempty"`
	// PartlyErased is set from the start of a wipe or a deletion until the volume is used again.
	PartlyErased bool `json:"partlyErased,omitempty"`
	// Reported are the faults of which an event has told, and that have not ended.
	Reported []volume.FaultReason `json:"reported,omitempty"`
	// LastUsage is how full a volume of this node was when it was unmounted.
	LastUsage *volume.Usage `json:"lastUsage,omitempty"`
	// Doing is the step that is under way, or was when its process died.
	Doing string `json:"doing,omitempty"`
	// Problem is the last failure, until the step that failed succeeds.
	Problem string `json:"problem,omitempty"`
}

// A Use is the journal of one use.
type Use struct {
	volume.Use
	Publish Step `json:"publish,omitzero"`
	// Released is set once its owner no longer wants it.
	Released bool `json:"released,omitempty"`
	// Served is set once its owner has been told that it is ready.
	Served bool `json:"served,omitempty"`
	// Shared is set if this use's fsGroup was applied.
	Shared bool `json:"shared,omitempty"`
	// Covered is set while the engine's own read-only mount may be on top.
	Covered bool `json:"covered,omitempty"`
	// Bare is set if a persistent volume's driver left only an empty directory.
	Bare bool `json:"bare,omitempty"`
	// DriverDir is where the driver was told to mount, if that is not the target itself.
	DriverDir string `json:"driverDir,omitempty"`
}

// Dir returns where the driver makes the volume appear.
func (u *Use) Dir() string { return cmp.Or(u.DriverDir, u.Target) }

// Unfinished reports whether the use's last step has yet to succeed.
func (u *Use) Unfinished() bool {
	if u.Hold != "" {
		return !u.Served
	}
	return u.Publish.Progress != Done
}

// A Link is what has become of the device from which a volume is mounted.
type Link string

// The states of a Link.
const (
	LinkSound Link = ""
	LinkLost  Link = "lost"  // its driver says that it is not attached
	LinkStale Link = "stale" // it has come back as another device
)

// Growth is a resize that is under way.
type Growth struct {
	Size       int64 `json:"size"`
	DeviceDone bool  `json:"deviceDone,omitempty"`
	// Waiting says why the filesystem has not grown yet.
	Waiting string `json:"waiting,omitempty"`
	// Failed is set if that is a failure, and not a wait for a mount or a larger device.
	Failed bool `json:"failed,omitempty"`
}

// VolumeIDs lists the ids of all volumes.
func (t Tx) VolumeIDs() ([]volume.ID, error) { return column[volume.ID](t, "SELECT id FROM volumes") }

// Floor returns the size to which a driver has begun to grow a volume that it made, or 0.
// Asking it for less could cut data off.
func (v *Volume) Floor() int64 {
	if v.Growth != nil && v.Growth.DeviceDone && v.Plan.Provision && !v.Facts.GrowthSkipped {
		return v.Growth.Size
	}
	return 0
}

// Use returns the use at target, or nil.
func (v *Volume) Use(target string) *Use {
	if i := slices.IndexFunc(v.Uses, func(u *Use) bool { return u.Target == target }); i >= 0 {
		return v.Uses[i]
	}
	return nil
}

// Needed reports whether any use needs the volume staged.
func (v *Volume) Needed() bool {
	return slices.ContainsFunc(v.Uses, func(u *Use) bool { return u.Hold != volume.HoldAttached })
}

// Lingers reports whether the volume's pod has gone, and its data has not expired.
func (v *Volume) Lingers() bool {
	return len(v.Uses) == 0 && !v.Deleting && time.Now().Before(v.Expires)
}

// Due returns when the volume next has something to be undone, if it has.
func (v *Volume) Due() (time.Time, bool) {
	switch {
	case v.Deleting, slices.ContainsFunc(v.Uses, func(u *Use) bool { return u.Released }):
		return time.Time{}, true
	case len(v.Uses) > 0:
		return time.Time{}, !v.Needed() && v.Stage.Progress != Undone
	case v.Spec.Pod != nil:
		return v.Expires, true
	}
	return time.Time{}, v.Stage.Progress != Undone || v.Attach != Undone
}

// Volume reads one volume.
func (t Tx) Volume(id volume.ID) (*Volume, error) {
	return document[Volume](t, "volume "+string(id), "SELECT record FROM volumes WHERE id = ?", id)
}

// Volumes reads all volumes.
func (t Tx) Volumes() ([]*Volume, error) {
	return documents[Volume](t, "SELECT record FROM volumes ORDER BY id")
}

// VolumesDue reads the volumes that have something to be undone, now or later.
func (t Tx) VolumesDue() ([]*Volume, error) {
	return documents[Volume](t, "SELECT record FROM volumes WHERE due IS NOT NULL ORDER BY due")
}

// VolumesDueBy is VolumesDue without the volumes whose time comes in a later second.
func (t Tx) VolumesDueBy(when time.Time) ([]*Volume, error) {
	return documents[Volume](t, "SELECT record FROM volumes WHERE due <= ? ORDER BY due", when.Unix())
}

// VolumesOfPod reads the volumes that the pod with this UID uses.
func (t Tx) VolumesOfPod(uid string) ([]*Volume, error) {
	return documents[Volume](
		t,
		"SELECT record FROM volumes WHERE id IN (SELECT volume FROM uses WHERE pod = ?) ORDER BY id",
		uid,
	)
}

// VolumeAt reads the volume that has a use at target.
func (t Tx) VolumeAt(target string) (*Volume, error) {
	return document[Volume](
		t,
		"a volume at "+target,
		"SELECT record FROM volumes JOIN uses ON id = volume WHERE target = ?",
		target,
	)
}

// NameTaken reports whether another volume of v's driver goes by v's name, and
// is attached or persistent.
func (t Tx) NameTaken(v *Volume) (bool, error) {
	const query = `SELECT record FROM volumes WHERE name_in_driver = ? AND driver = ? AND id != ?
		UNION ALL SELECT record FROM volumes WHERE damaged = 1 LIMIT 1`
	others, err := documents[Volume](t, query, v.Spec.Name, v.Plan.Driver, v.Spec.ID)
	return len(others) > 0, err
}

// VolumesCalled reads the volumes that have this id or this name, or whose claim has this name.
func (t Tx) VolumesCalled(name string) ([]*Volume, error) {
	const query = "SELECT record FROM volumes WHERE id = ?1 OR name = ?1 OR claim_name = ?1 ORDER BY +id"
	return documents[Volume](t, query, name)
}

// VolumesOnDrive reads the volumes whose device is the drive with this id.
func (t Tx) VolumesOnDrive(driveID string) ([]*Volume, error) {
	return documents[Volume](t, "SELECT record FROM volumes WHERE drive_id = ?", driveID)
}

// PutVolume writes a volume. Call it inside Update.
func (t Tx) PutVolume(v *Volume) error {
	var due *int64
	if at, ok := v.Due(); ok {
		due = new(at.Unix())
	}
	if err := put(t, "REPLACE INTO volumes (record, id, due) VALUES (?, ?, ?)", v, v.Spec.ID, due); err != nil {
		return err
	}
	if err := t.exec("DELETE FROM uses WHERE volume = ?", v.Spec.ID); err != nil {
		return err
	}
	for _, u := range v.Uses {
		if err := t.exec("INSERT INTO uses VALUES (?, ?, ?)", u.Target, v.Spec.ID, u.Pod.UID); err != nil {
			return err
		}
	}
	return nil
}

// DeleteVolume forgets a volume. Call it inside Update.
func (t Tx) DeleteVolume(id volume.ID) error {
	if err := t.exec("DELETE FROM uses WHERE volume = ?", id); err != nil {
		return err
	}
	return t.exec("DELETE FROM volumes WHERE id = ?", id)
}
