package store

import (
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// Volume reads one volume.
func (t Tx) Volume(id volume.ID) (*Volume, error) {
	return document[Volume](t, "volume "+string(id), "SELECT record FROM volumes WHERE id = ?", id)
}

// Volumes reads all volumes.
func (t Tx) Volumes() ([]*Volume, error) {
	return documents[Volume](t, "SELECT record FROM volumes ORDER BY id")
}

// VolumeIDs lists the ids of all volumes.
func (t Tx) VolumeIDs() ([]volume.ID, error) { return column[volume.ID](t, "SELECT id FROM volumes") }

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
	const query = "SELECT record FROM volumes WHERE id IN (SELECT volume FROM uses WHERE pod = ?) ORDER BY id"
	return documents[Volume](t, query, uid)
}

// VolumeAt reads the volume that has a use at target.
func (t Tx) VolumeAt(target string) (*Volume, error) {
	const query = "SELECT record FROM volumes JOIN uses ON id = volume WHERE target = ?"
	return document[Volume](t, "a volume at "+target, query, target)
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
