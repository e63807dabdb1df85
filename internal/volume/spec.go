// Package volume is Berth's vocabulary: what a volume is, what a use of it is, and what a driver can do for it.
package volume

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The names of the built-in drivers.
const (
	Bounded  = "berth.dev/bounded"
	Quota    = "berth.dev/quota" // what Bounded with layout: quota resolves to
	NFS      = "berth.dev/nfs"
	Local    = "berth.dev/local"
	HostPath = "berth.dev/host-path"
	EmptyDir = "berth.dev/empty-dir"

	// The built-in drivers answer to these too, unless such a driver is installed.
	BoundedAlias = "zopa.com/bounded-local"
	NFSAlias     = "k8s/nfs"
)

// CSIDriver is Berth's name as a CSI driver and as a provisioner.
const CSIDriver = "berth.dev"

// An ID names a volume on one node, and is safe as a file name.
type ID string

const maxID = 200

var idPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// IDFor returns the ID of the volume known outside by name: the name itself
// where that is safe, else a digest.
func IDFor(name string) ID {
	if len(name) <= maxID && idPattern.MatchString(name) {
		return ID(name)
	}
	return ID(digestPrefix + Digest(32, name))
}

const digestPrefix = "volume_"

// MayBeDigest reports whether the ID may differ from the name for which IDFor returned it.
func (id ID) MayBeDigest() bool { return strings.HasPrefix(string(id), digestPrefix) }

// InlineID returns the ID of a volume that belongs to one pod. No object's name
// has an underscore, so it cannot be mistaken for a PersistentVolume's.
func InlineID(pod Pod, name string) ID {
	return IDFor(pod.Name + "_" + name + "_" + Digest(12, pod.UID, name))
}

// Digest returns n hexadecimal digits that depend on all of the parts. Stored
// names are made from it, so it must never change.
func Digest(n int, parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))[:n]
}

// A Spec says what a volume is. It is stored, and holds no secret.
type Spec struct {
	ID           ID                `json:"id"`
	Name         string            `json:"name"` // the PV's, or the pod's name for an inline volume
	Driver       string            `json:"driver"`
	FSType       string            `json:"fsType,omitempty"`
	Options      map[string]string `json:"options,omitempty"`
	MountOptions []string          `json:"mountOptions,omitempty"`
	Block        bool              `json:"block,omitempty"`    // handed over as a raw device
	ReadOnly     bool              `json:"readOnly,omitempty"` // for every user
	Size         int64             `json:"size,omitempty"`     // as first asked for
	// Pod is set for an inline volume, which goes when that pod does.
	Pod *Pod `json:"pod,omitempty"`
	// Dynamic is set for a persistent volume that its driver is to create.
	Dynamic bool `json:"dynamic,omitempty"`
	// MustExist is set where the spec only refers to storage that was made earlier.
	MustExist bool `json:"mustExist,omitempty"`
	// Claim is the "namespace/name" for which a dynamic volume was made. With its
	// class and access modes, it can be rebuilt.
	Claim       string                              `json:"claim,omitempty"`
	Class       string                              `json:"class,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
}

// SameSource reports whether two specs lead to the same data.
func (s Spec) SameSource(other Spec) bool {
	return s.Driver == other.Driver && s.FSType == other.FSType && s.Block == other.Block &&
		maps.Equal(s.Options, other.Options)
}

// Pod identifies a workload.
type Pod struct {
	Namespace      string `json:"namespace,omitempty"`
	Name           string `json:"name,omitempty"`
	UID            string `json:"uid,omitempty"`
	ServiceAccount string `json:"serviceAccount,omitempty"`
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// An Owner is the way in which a use was asked for. Only a use's owner may
// declare it unwanted.
type Owner string

// The owners.
const (
	OwnerApply  Owner = "apply"
	OwnerRun    Owner = "run"
	OwnerDocker Owner = "docker"
	OwnerCSI    Owner = "csi"
	OwnerShim   Owner = "flex-shim"
	OwnerGrow   Owner = "grow" // the engine's own, while it grows an unused volume
	// OwnerController is the attach/detach controller, through the node's agent.
	OwnerController Owner = "controller"
)

// IsKubelet reports whether kubelet asked for the use, through CSI or through the Flex shim.
func (o Owner) IsKubelet() bool { return o == OwnerCSI || o == OwnerShim }

// A Hold is a use that stops short of appearing anywhere. Its target only names it.
type Hold string

// The holds. The empty one is an ordinary use.
const (
	HoldAttached Hold = "attached"
	HoldStaged   Hold = "staged"
)

// A Use is one appearance of a volume for one workload.
type Use struct {
	Target   string `json:"target"`         // where it appears; unique on the node
	Name     string `json:"name,omitempty"` // what the pod calls the volume
	Owner    Owner  `json:"owner"`
	Hold     Hold   `json:"hold,omitempty"`
	Pod      Pod    `json:"pod"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// Sealed makes the target read-only without telling the driver.
	Sealed bool `json:"sealed,omitempty"`
	// AmongWriters is set if other nodes may write to the volume at the same time.
	AmongWriters bool `json:"amongWriters,omitempty"`
	// Exclusive forbids any other pod's use at the same time.
	Exclusive bool   `json:"exclusive,omitempty"`
	FSGroup   *int64 `json:"fsGroup,omitempty"`
	// TrustRoot skips the fsGroup walk if the volume's root is already right.
	TrustRoot    bool   `json:"trustRoot,omitempty"`
	SELinuxLabel string `json:"seLinuxLabel,omitempty"`
	// DriverDirName is set where Target does not end in the volume's name, as over CSI.
	// A Flex driver then mounts on a directory of this name, which is bound to Target.
	DriverDirName string `json:"driverDirName,omitempty"`
	// Secrets are never stored with a use, so its owner brings them each time.
	Secrets Secrets `json:"-"`
}

// Writable reports whether the workload may write.
func (u Use) Writable() bool { return !u.ReadOnly && !u.Sealed }

// Secrets are values for a driver's eyes only.
type Secrets map[string][]byte

// Format keeps the values out of anything that is printed.
func (s Secrets) Format(f fmt.State, _ rune) { fmt.Fprint(f, slices.Sorted(maps.Keys(s))) }
