package volume

import (
	"context"
	"time"
)

// A Driver makes volumes appear for their users. Its other abilities are the optional interfaces in this package.
//
// The volume manager makes one call at a time for each volume, after recording the intent, and in this order:
//
//	Provision, Attach, Stage, Publish ... Unpublish, Unstage, Detach, Delete
//
// Every call must be idempotent. A call that undoes a step may come after that step has failed halfway, or has never
// run. The package drivertest checks both.
type Driver interface {
	// Plan checks a spec and says which steps it needs. It changes nothing.
	Plan(ctx context.Context, spec Spec) (Plan, error)
	// Publish makes the volume appear at the use's target, whose parent exists.
	Publish(ctx context.Context, v *Volume, use Use) error
	// Unpublish leaves nothing mounted at the target. The manager removes the target itself.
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
	// Attached asks the storage whether the volume is still attached. A driver that cannot tell returns true.
	Attached(ctx context.Context, v *Volume) (bool, error)
}

// A Fencer can detach a volume from another node.
type Fencer interface {
	DetachFrom(ctx context.Context, v *Volume, node string) error
}

// A Stager mounts a volume once per node, at its StagePath.
type Stager interface {
	// Stage mounts the volume at StagePath. The use is the first one that needs it there.
	Stage(ctx context.Context, v *Volume, use Use) error
	// Unstage removes StagePath, and proves the volume's device free.
	Unstage(ctx context.Context, v *Volume) error
}

// A Grower makes volumes larger.
type Grower interface {
	// GrowDevice enlarges the storage, whether or not it is in use. An error
	// that is ErrRefused promises that nothing has changed.
	GrowDevice(ctx context.Context, v *Volume, size int64) error
	// GrowFilesystem makes the new space usable at target, where the volume is published writable. It returns nil only
	// after measuring the result, and sets Capacity if that is more than size. It may fail with ErrNeedsUnmount.
	GrowFilesystem(ctx context.Context, v *Volume, target string, size int64) error
	// GrowUnmounted grows the filesystem after ErrNeedsUnmount. The volume is then attached, but not staged.
	GrowUnmounted(ctx context.Context, v *Volume) error
}

// A Wipeable driver keeps a volume's bytes in one place on this node.
type Wipeable interface {
	// Storage returns that directory, device or file, after checking that it
	// still is the volume's. It may add to the driver state, but changes nothing else.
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

// A StepTimer is a driver that sets its own deadline for each step, in place of --driver-timeout.
type StepTimer interface {
	StepTimeout() time.Duration
}

// A Plan says which steps a volume needs, and what may be done with it. It is stored, so that a volume is taken down in
// the way in which it was brought up, even if its driver has changed since.
type Plan struct {
	// Driver is the name that the spec's driver resolved to. Drivers leave it for their caller to set.
	Driver    string `json:"driver"`
	Provision bool   `json:"provision,omitempty"`
	Attach    bool   `json:"attach,omitempty"`
	Stage     bool   `json:"stage,omitempty"`
	Grow      bool   `json:"grow,omitempty"`
	// FSGroup is set if the group of the volume's files may be changed.
	FSGroup bool `json:"fsGroup,omitempty"`
	// Relabel is set if the SELinux labels of its files may be changed.
	Relabel bool `json:"relabel,omitempty"`
	// Stats is set if statfs describes this volume alone.
	Stats bool `json:"stats,omitempty"`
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

// A Volume is the argument of a driver's calls. The driver may change its DriverState.
type Volume struct {
	Spec
	DriverState
	StagePath string // StagePath's parent exists while the volume is staged.
	Journal   Journal
}

// A Journal lets a driver write to the volume's record during a call.
type Journal interface {
	// Save stores the driver state durably. Call it before an action that could not be undone or repeated without it.
	Save(DriverState) error
	// Called records a call to a program. It must hold no secret.
	Called(Call)
	// Note adds an event that tells the user of something other than a failure.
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
