package volume

import (
	"fmt"
	"maps"
	"slices"
)

// Pod identifies a workload.
type Pod struct {
	Namespace      string `json:"namespace,omitempty"`
	Name           string `json:"name,omitempty"`
	UID            string `json:"uid,omitempty"`
	ServiceAccount string `json:"serviceAccount,omitempty"`
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// An Owner is the part of Berth through which a use was asked for. Only a use's owner may release it.
type Owner string

// The owners.
const (
	OwnerApply  Owner = "apply"
	OwnerRun    Owner = "run"
	OwnerDocker Owner = "docker"
	OwnerMount  Owner = "mount" // This is `berth volume mount`.
	OwnerFstab  Owner = "fstab" // This is mount(8), through the helper mount.berth.
	OwnerCSI    Owner = "csi"
	OwnerShim   Owner = "flex-shim"
	OwnerGrow   Owner = "grow" // The manager mounts an unused volume to grow it.
	// OwnerController is the attach/detach controller, through the node's agent.
	OwnerController Owner = "controller"
)

// Lasts reports whether the owner's pods stay until they are deleted, so that Berth mounts their volumes again after
// a reboot. The pods of other owners end with a process or with a mount.
func (o Owner) Lasts() bool { return o == OwnerApply || o == OwnerMount }

// AtFixedPath reports whether the owner mounts volumes at paths that the user chose.
func (o Owner) AtFixedPath() bool { return o == OwnerMount || o == OwnerFstab }

// HasPods reports whether each of the owner's uses belongs to a pod in this machine's own database.
func (o Owner) HasPods() bool {
	return o.Lasts() || o == OwnerRun || o == OwnerDocker || o == OwnerFstab
}

// IsKubelet reports whether kubelet asked for the use, through CSI or through the Flex shim.
func (o Owner) IsKubelet() bool { return o == OwnerCSI || o == OwnerShim }

// A Hold is a kind of use that keeps a volume attached or staged without publishing it. Its target is only a name.
type Hold string

// The holds. The empty one is an ordinary use.
const (
	HoldAttached Hold = "attached"
	HoldStaged   Hold = "staged"
)

// A Use is one mount of a volume for one workload, or a Hold.
type Use struct {
	// Target is the path at which the volume appears. No two uses on a node have the same one.
	Target string `json:"target"`
	// Name is what the pod calls the volume.
	Name     string `json:"name,omitempty"`
	Owner    Owner  `json:"owner"`
	Hold     Hold   `json:"hold,omitempty"`
	Pod      Pod    `json:"pod"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// ReadOnlyTarget makes the target read-only without telling the driver.
	ReadOnlyTarget bool `json:"sealed,omitempty"`
	// MultiNodeWriters is set if other nodes may write to the volume at the same time.
	MultiNodeWriters bool `json:"amongWriters,omitempty"`
	// Exclusive forbids any other pod's use at the same time.
	Exclusive bool   `json:"exclusive,omitempty"`
	FSGroup   *int64 `json:"fsGroup,omitempty"`
	// FSGroupOnRootMismatch is the fsGroupChangePolicy OnRootMismatch: no file is changed if the top directory is
	// already right.
	FSGroupOnRootMismatch bool   `json:"trustRoot,omitempty"`
	SELinuxLabel          string `json:"seLinuxLabel,omitempty"`
	// DriverDirName is set where Target does not end in the volume's name, as over CSI.
	// A Flex driver then mounts on a directory of this name, which is bound to Target.
	DriverDirName string `json:"driverDirName,omitempty"`
	// Process is the id of the `berth run` whose command has the use, if one does.
	Process int `json:"process,omitempty"`
	// Secrets are never stored with a use, so its owner brings them each time.
	Secrets Secrets `json:"-"`
	// Projection is the content of a volume of the driver Projected. It is not stored either.
	Projection *Projection `json:"-"`
}

// Writable reports whether the workload may write.
func (u Use) Writable() bool { return !u.ReadOnly && !u.ReadOnlyTarget }

// Secrets are values that only the driver may see.
type Secrets map[string][]byte

// Format keeps the values out of anything that is printed.
func (s Secrets) Format(f fmt.State, _ rune) { fmt.Fprint(f, slices.Sorted(maps.Keys(s))) }
