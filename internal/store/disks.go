package store

// A Disk is the record of a local drive or directory that may hold a user's data. It outlives the PV, and is deleted
// only when a wipe has ended.
type Disk struct {
	Key string `json:"key"` // Key is the drive's id, or the directory's path.
	PV  string `json:"pv"`  // PV is the name under which the disk was last handed out.
	// Bound is set while a cluster's PV gives the disk to a claim.
	Bound bool `json:"bound,omitempty"`
	// Wiping is the method of a wipe that has begun.
	Wiping string `json:"wiping,omitempty"`
	// Operation is the UID of the operation whose checkpoint belongs to that wipe.
	Operation string `json:"operation,omitempty"`
	// Requester is the UID of the PV or the assignment that asked for that wipe, if one did.
	Requester string `json:"requester,omitempty"`
}

// Disk reads the record of a disk.
func (t Tx) Disk(key string) (*Disk, error) {
	return document[Disk](t, "disk "+key, "SELECT record FROM disks WHERE key = ?", key)
}

// PutDisk writes the record of a disk.
func (t Tx) PutDisk(d *Disk) error {
	return put(t, "REPLACE INTO disks (record, key) VALUES (?, ?)", d, d.Key)
}

// DeleteDisk records that a disk is clean.
func (t Tx) DeleteDisk(key string) error { return t.exec("DELETE FROM disks WHERE key = ?", key) }
