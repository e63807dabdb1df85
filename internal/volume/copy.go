package volume

import "context"

// A Copier keeps each volume and each snapshot in one file or directory of this node. It provides the places between
// which package stream copies. Its calls may take long, and most are made without the volume's lock.
type Copier interface {
	Snapshotter
	Wipeable
	// FindSnapshot returns the path of a snapshot's file or directory.
	FindSnapshot(s *Snapshot) (string, error)
	// ImageSize returns the length of a snapshot's image, which is 0 for a directory, and the capacity that fills it.
	ImageSize(s *Snapshot) (length, capacity int64, err error)
	// ReceiveSnapshot makes a snapshot in its pool. The contents are written over a copy of the base, which is in that
	// pool too, or is nil. After any failure, DeleteSnapshot follows, or a call that resumes.
	ReceiveSnapshot(ctx context.Context, s, base *Snapshot, c Contents) error
	// ProvisionWith is Provision for a volume that starts with the contents. Files are written to a detached mount.
	// After any failure, Delete follows.
	ProvisionWith(ctx context.Context, v *Volume, c Contents) error
	// MountTemporary calls f with a detached mount of a temporary snapshot's files, or of its image if that is raw or
	// encrypted. That may change
	// the snapshot's bytes, so nothing else is done with the snapshot afterwards.
	MountTemporary(ctx context.Context, s *Snapshot, f func(mount string) error) error
	// WithFilesOf calls f with the paths at which the files of a staged volume and of one of its snapshots can be read.
	// For a raw or an encrypted volume those are the two images, and the volume need not be staged.
	// After a crash, AbortRollback follows.
	WithFilesOf(ctx context.Context, v *Volume, s *Snapshot, f func(ofVolume, ofSnapshot string) error) error
}

// Contents are what a new volume or snapshot is filled with.
type Contents struct {
	// ImageSize is the length of the image, if the contents are one. Otherwise they are files, and it is 0.
	ImageSize int64
	// Ciphertext is set if that image is an encrypted volume's.
	Ciphertext bool
	// Foreign is set if they come from a stream, which is not trusted.
	Foreign bool
	// MostBytes, unless it is 0, is how much of a pool files may take while they are written.
	MostBytes int64
	// Resume has a snapshot's draft kept, if an interrupted try has left one, in place of a new copy of the base.
	Resume bool
	Write  func(Draft) error
}

// A Draft is a file or a directory that is being filled.
type Draft struct {
	Path string
	// Reserved is set if its pool has set aside all the space that it can take.
	Reserved bool
	// Resumed is set if it has what an interrupted try has left.
	Resumed bool
}

// A Shape is what a pool must know of a volume in order to hold it.
type Shape struct {
	// Spec, FSType, Capacity and Thin are those of the record in the volume's pool.
	Spec      Spec   `json:"spec"`
	FSType    string `json:"fsType,omitempty"`
	Capacity  int64  `json:"capacity"`
	Thin      bool   `json:"thin,omitempty"`
	Protected bool   `json:"protected,omitempty"`
	// ImageSize is the length of the image, or 0 for a directory. ImageBytes is how much of a pool that image takes.
	ImageSize  int64 `json:"imageSize,omitempty"`
	ImageBytes int64 `json:"imageBytes,omitempty"`
}

// A Mover moves its volumes between pools. A call that names a pool names one that the volume is not in. A volume that
// comes from another node is in none. Each call can be repeated.
type Mover interface {
	Copier
	// SnapshotIsQuick reports whether a snapshot of the volume would share its blocks, and so need no copy.
	SnapshotIsQuick(v *Volume) bool
	// ProveUnused fails with ErrInUse if anything has the storage of a volume that is down.
	ProveUnused(v *Volume) error
	// Describe returns the volume's present shape.
	Describe(v *Volume) (Shape, error)
	// Seal says whether Stage refuses the volume. The pool keeps that, so it outlasts the database.
	Seal(v *Volume, sealed bool) error
	// PrepareMove returns the draft in the new pool, with what earlier passes have put there, and at the shape's size.
	PrepareMove(ctx context.Context, v *Volume, pool string, s Shape) (Draft, error)
	// FlushMove makes the draft durable, and reserves its space if the volume's is reserved.
	FlushMove(v *Volume, pool string, s Shape) error
	// CommitMove gives the draft the volume's name and record. The old copy stays as it is.
	CommitMove(v *Volume, pool string, s Shape) error
	// RetireCopy takes the volume's name and record from its copy in another pool. It returns the path of what is left
	// there, or "" if nothing is.
	RetireCopy(ctx context.Context, v *Volume, pool string) (string, error)
	// DropCopy removes what RetireCopy has left.
	DropCopy(ctx context.Context, v *Volume, pool string) error
}
