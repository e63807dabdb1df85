package volume

import (
	"context"
	"strings"
	"time"
)

// A Driver makes volumes appear. The engine calls it for one volume at a time
// per volume, after recording the intent, and in this order:
//
//	Provision, Attach, Stage, Publish ... Unpublish, Unstage, Detach, Delete
//
// Any call can be repeated, and any undoing call can come after its opposite
// failed halfway, or never ran. The package drivertest checks that.
type Driver interface {
	// Plan checks a spec and says which steps it needs. It changes nothing.
	Plan(ctx context.Context, spec Spec) (Plan, error)
	// Publish makes the volume appear at the use's target, whose parent exists.
	Publish(ctx context.Context, v *Volume, use Use) error
	// Unpublish leaves nothing mounted at the target. The engine removes it.
	Unpublish(ctx context.Context, v *Volume, use Use) error
}

// A Provisioner creates and destroys storage.
type Provisioner interface {
	// Provision creates the volume, durably, and sets its Capacity. It never
	// touches the contents of one that an earlier call completed.
	Provision(ctx context.Context, v *Volume) error
	// Delete destroys the volume, which is neither staged nor attached.
	Delete(ctx context.Context, v *Volume) error
}

// An Attacher connects storage to the node.
type Attacher interface {
	// Attach sets the volume's Device, if it has one.
	Attach(ctx context.Context, v *Volume, use Use) error
	Detach(ctx context.Context, v *Volume) error
	// Attached asks the storage whether an attachment still stands. A driver
	// that cannot tell says that it does.
	Attached(ctx context.Context, v *Volume) (bool, error)
}

// A Fencer can detach a volume from another node.
type Fencer interface {
	DetachFrom(ctx context.Context, v *Volume, node string) error
}

// A Stager mounts a volume once per node, at its StagePath.
type Stager interface {
	// Stage is given the use that brought the volume up.
	Stage(ctx context.Context, v *Volume, use Use) error
	// Unstage removes StagePath, and proves the volume's device free.
	Unstage(ctx context.Context, v *Volume) error
}

// A Grower makes volumes larger.
type Grower interface {
	// GrowDevice enlarges the storage, whether or not it is in use. An error
	// that is ErrRefused promises that nothing has changed.
	GrowDevice(ctx context.Context, v *Volume, size int64) error
	// GrowFilesystem makes the new space usable at target, where the volume is
	// published writable, and returns nil only after measuring it. It sets
	// Capacity if that is more than size. It may fail
	// with ErrNeedsUnmount.
	GrowFilesystem(ctx context.Context, v *Volume, target string, size int64) error
	// GrowUnmounted follows ErrNeedsUnmount, with the volume attached but not staged.
	GrowUnmounted(ctx context.Context, v *Volume) error
}

// A Wipeable driver keeps a volume's bytes in one place on this node.
type Wipeable interface {
	// Storage returns that directory, device or file, after checking that it
	// still is the volume's. It may add to the facts, but changes nothing else.
	Storage(ctx context.Context, v *Volume) (string, error)
}

// A Preparer can begin slow work for a new volume before that is on record. What it
// does leaves no trace if the volume never comes.
type Preparer interface {
	Prepare(spec Spec)
}

// A Checker is a driver that needs something of the machine, such as a kernel module.
type Checker interface {
	// Available says what is missing, or returns nil.
	Available() error
}

// A Pacer is a driver that has a deadline of its own for each of those calls.
type Pacer interface {
	StepTimeout() time.Duration
}

// A Plan is what a driver needs done for one volume. It is stored, so that a
// volume goes down the way it came up.
type Plan struct {
	Driver    string `json:"driver"` // the name that was resolved; set by the engine
	Provision bool   `json:"provision,omitempty"`
	Attach    bool   `json:"attach,omitempty"`
	Stage     bool   `json:"stage,omitempty"`
	Grow      bool   `json:"grow,omitempty"`
	FSGroup   bool   `json:"fsGroup,omitempty"` // ownership may be changed
	Relabel   bool   `json:"relabel,omitempty"` // SELinux labels may be changed
	Stats     bool   `json:"stats,omitempty"`   // statfs describes this volume alone
	// OnNode is set if the volume's data is kept on this node, where no other node can reach it.
	OnNode bool `json:"wipe,omitempty"`
	// Size is how much of this node's space the volume asks for.
	Size int64 `json:"size,omitempty"`
	// Linger is how long an inline volume outlives its pod.
	Linger time.Duration `json:"linger,omitempty"`
}

// InPool reports whether Berth keeps the volume in one of the node's pools.
func (p Plan) InPool() bool { return p.OnNode && p.Provision }

// LocalDisk reports whether the volume is a drive or a directory of the node that Berth did not make.
func (p Plan) LocalDisk() bool { return p.OnNode && !p.Provision }

// Content is what is on record about a device's data. It decides whether the
// device may be formatted.
type Content string

// The states of Content.
const (
	ContentUnknown Content = ""
	ContentNew     Content = "new"  // made by a driver's provision, or found blank
	ContentUsed    Content = "used" // has been mounted or handed over raw
)

// Facts are what a driver has learnt about a volume. The engine stores them
// after every call, failed ones too.
type Facts struct {
	Capacity int64   `json:"capacity,omitempty"` // measured or promised; 0 if unknown
	Device   string  `json:"device,omitempty"`   // where it was last seen
	DriveID  string  `json:"driveID,omitempty"`
	Content  Content `json:"content,omitempty"`
	Pool     string  `json:"pool,omitempty"`
	Mirror   string  `json:"mirror,omitempty"`
	// Home is the filesystem in which a local directory was first found.
	Home Home `json:"home,omitzero"`
	// Context is the SELinux label with which the whole volume is mounted.
	Context string `json:"context,omitempty"`
	// StagedReadOnly is set where a read-only use made the volume so for all.
	StagedReadOnly bool `json:"stagedReadOnly,omitempty"`
	// Alias replaces an inline volume's name towards a driver that attaches,
	// while another volume of that name is attached. The engine sets it.
	Alias string `json:"alias,omitempty"`
	// Kept are options that the driver's provision asked to be given from then on.
	Kept map[string]string `json:"kept,omitempty"`
	// Convention is how a Flex driver was found to want its arguments.
	Convention Convention `json:"convention,omitempty"`
	// NothingAttached is set once a Flex driver's attach has shown that it has none.
	NothingAttached bool `json:"nothingAttached,omitempty"`
	// GrowthSkipped is set if a Flex driver had no answer when it was last asked to grow.
	GrowthSkipped bool `json:"growthSkipped,omitempty"`
}

// A Home is the filesystem that holds a directory.
type Home struct {
	MountPoint string `json:"mountPoint"`
	// ID names the filesystem, or its drive, across reboots. It is empty if nothing does.
	ID string `json:"id,omitempty"`
}

// Is reports whether two are the same filesystem, as far as that can be told.
func (h Home) Is(other Home) bool {
	if h.ID != "" && other.ID != "" {
		return h.ID == other.ID
	}
	return h.MountPoint == other.MountPoint
}

// Covers reports whether the filesystem is mounted below the other's mount point, as a disk
// that has been mounted over one of the other's directories.
func (h Home) Covers(other Home) bool {
	return len(h.MountPoint) > len(other.MountPoint) && strings.HasPrefix(h.MountPoint, other.MountPoint)
}

// A Convention is one generation of the FlexVolume calls.
type Convention string

// The conventions.
const (
	Modern Convention = "modern"
	Legacy Convention = "legacy" // Kubernetes 1.5 and earlier
)

// A Volume is what a driver is handed.
type Volume struct {
	Spec
	Facts
	StagePath string // its parent exists while the volume is up
	Journal   Journal
}

// A Journal is a driver's line to the engine during a call.
type Journal interface {
	// Save stores the facts durably, ahead of an act that depends on them.
	Save(Facts) error
	// Called records a call to a program. It must hold no secret.
	Called(Call)
	// Note tells the user something that is no failure.
	Note(reason, message string)
}

// A Call is one run of a driver's executable.
type Call struct {
	Time     time.Time     `json:"time"`
	Driver   string        `json:"driver"`
	Args     []string      `json:"args"`
	Duration time.Duration `json:"duration"`
	Status   string        `json:"status"`
	Output   string        `json:"output,omitempty"`
}
