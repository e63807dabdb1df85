package volume

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"time"
)

// A SnapshotID names a snapshot on one node, and is safe as a file name.
type SnapshotID string

// SnapshotIDFor returns the ID of the snapshot that the parts identify. Asking twice gives the same ID.
func SnapshotIDFor(parts ...string) SnapshotID { return SnapshotID("snap-" + Digest(32, parts...)) }

// GroupIDFor is SnapshotIDFor for a group of snapshots.
func GroupIDFor(parts ...string) string { return "group-" + Digest(32, parts...) }

// Valid reports whether an ID that came from outside is safe to use.
func (id SnapshotID) Valid() bool { return IDFor(string(id)) == ID(id) }

var snapshotName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,252}$`)

// CheckSnapshotName refuses a name that cannot follow the @.
func CheckSnapshotName(name string) error {
	if !snapshotName.MatchString(name) {
		return Errorf(ErrInvalid, "%.80q cannot be a snapshot's name; use up to 253 letters, digits, "+
			"dashes, underscores and dots, and start with a letter or a digit", name)
	}
	return nil
}

// DefaultMaxPause is how long writers wait for a snapshot at most, unless the user says otherwise.
const DefaultMaxPause = 10 * time.Second

// A Snapshot is what a volume held at one instant. It never changes. It needs neither its volume nor any other
// snapshot, and no volume that was made from it needs it.
type Snapshot struct {
	ID SnapshotID `json:"id"`
	// Name is what the user calls it. Snapshots that were taken together have the same one.
	Name string `json:"name"`
	// Of is the volume, with the filesystem and the options that it really has.
	Of Spec `json:"of"`
	// Capacity is the size that the volume had. No smaller volume can be made from the snapshot.
	Capacity int64     `json:"capacity"`
	Taken    time.Time `json:"taken"`
	// Pool is the name of the pool that holds it, if one does.
	Pool string `json:"pool,omitempty"`
	// Thin is set if the pool holds no space for overwriting the volume's blocks that the snapshot shares.
	Thin bool `json:"thin,omitempty"`
	// Group is the same for the snapshots that were asked for as one group, and empty otherwise.
	Group string `json:"group,omitempty"`
	// Schedule names the schedule that took it, and that may therefore delete it.
	Schedule string `json:"schedule,omitempty"`
	// TemporaryFor is set if the snapshot serves only an operation on that volume, such as making it as a clone, and
	// goes once that has ended.
	TemporaryFor ID `json:"cloneFor,omitempty"`
	// Origin is the Identity that a snapshot had where it was taken, if it has been received from there.
	Origin string `json:"origin,omitempty"`
	// VolumeContext holds the options that the driver returned when it made the volume.
	VolumeContext map[string]string `json:"volumeContext,omitempty"`
}

// Identity is the same for all copies of a snapshot, on any machine, and differs for all others. The ID does not tell
// that, since a snapshot that has been deleted can be taken again under its name.
func (s *Snapshot) Identity() string {
	return cmp.Or(s.Origin, Digest(32, string(s.ID), strconv.FormatInt(s.Taken.UnixNano(), 10)))
}

// CheckFitsIn refuses a capacity that is less than the snapshot's.
func (s *Snapshot) CheckFitsIn(capacity int64) error {
	if size := Quantity(s.Capacity); capacity < s.Capacity {
		return Errorf(ErrTooSmall, "its source has the size %s, and a copy cannot be smaller; ask for at least that",
			size.String())
	}
	return nil
}

// A Source is what a new volume holds at first. At most one field is set, and none for a volume that starts empty.
type Source struct {
	Snapshot SnapshotID `json:"snapshot,omitempty"`
	Volume   ID         `json:"volume,omitempty"`
}

// IsZero reports whether the volume starts empty.
func (s Source) IsZero() bool { return s == Source{} }

// SourceSnapshot returns the snapshot from which a volume with a source is made. The clone of a volume is made from a
// snapshot that is taken just for it.
func (s Spec) SourceSnapshot() SnapshotID {
	if s.Source.Volume != "" {
		return SnapshotIDFor("clone", string(s.ID))
	}
	return s.Source.Snapshot
}

// IsView reports whether a volume only shows a snapshot to one pod, and is never written to.
func (s Spec) IsView() bool { return s.Pod != nil && s.ReadOnly && !s.Source.IsZero() }

// A Snapshotter takes snapshots of its volumes, and makes volumes from them. Like a Driver's, its calls are idempotent,
// and those that undo something may come after a call that failed halfway or never ran.
type Snapshotter interface {
	// BeginSnapshot does all that can be done before the instant of the snapshot. Writable says whether any workload
	// can write to the volume. No new one gets it before the capture is closed. The driver completes the snapshot's
	// fields Of, Capacity and Pool. After any failure, DeleteSnapshot follows.
	BeginSnapshot(ctx context.Context, v *Volume, s *Snapshot, writable bool) (*Capture, error)
	// DeleteSnapshot destroys a snapshot, and touches no volume.
	DeleteSnapshot(ctx context.Context, s *Snapshot) error
	// ProvisionFrom is Provision for a volume that starts with a snapshot's contents, and may be larger.
	ProvisionFrom(ctx context.Context, v *Volume, s *Snapshot) error

	// PrepareRollback gets ready to give a volume that is down the contents of one of its snapshots, and leaves the
	// volume as it is. It is followed by one of the next two calls.
	PrepareRollback(ctx context.Context, v *Volume, s *Snapshot) error
	// CommitRollback replaces the volume's contents. The volume keeps its size.
	CommitRollback(ctx context.Context, v *Volume, id SnapshotID) error
	// AbortRollback removes what PrepareRollback has made.
	AbortRollback(ctx context.Context, v *Volume) error
}

// A Capture is a snapshot that is being taken. It tells the volume manager how the volume is kept from changing, so
// that the manager can take several at one instant. Any of its functions may be nil.
type Capture struct {
	// Freeze is the directory of a filesystem that must be frozen during Take.
	Freeze string
	// Unpaused is set if writers go on during Take, because nothing can make them wait.
	Unpaused bool
	// Atomic is set if Take gets one instant even then.
	Atomic bool
	// Watch is for an unpaused volume. The function that it returns reports whether anybody has written since.
	Watch func() (written func() bool, err error)
	// Slow is set if Take needs time in proportion to the volume's data, for want of reflinks.
	Slow bool

	// Take fixes the snapshot's contents.
	Take func(ctx context.Context) error
	// Keep makes the snapshot durable, and gives it its name. Writers no longer wait by then.
	Keep func(ctx context.Context) error
	// Close is called last, whatever has happened.
	Close func()
}

// A SnapshotMeasurer knows how much space its snapshots take.
type SnapshotMeasurer interface {
	// MeasureSnapshot returns how many bytes only this snapshot holds. It fails if the snapshot's data is missing.
	MeasureSnapshot(s *Snapshot) (int64, error)
}
