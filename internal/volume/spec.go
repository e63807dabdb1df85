// Package volume is Berth's vocabulary: what a volume is, what a use of it is, and what a driver can do for it.
package volume

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The names of the built-in drivers.
const (
	Bounded  = "berth.dev/bounded"
	Quota    = "berth.dev/quota" // Bounded resolves to this with the option layout: quota.
	NFS      = "berth.dev/nfs"
	Local    = "berth.dev/local"
	HostPath = "berth.dev/host-path"
	EmptyDir = "berth.dev/empty-dir"
	// Projected is the driver of configMap, secret, downwardAPI and projected volumes.
	Projected = "berth.dev/projected"

	// These names also mean the built-in drivers, unless a Flex driver of that name is installed.
	BoundedAlias = "zopa.com/bounded-local"
	NFSAlias     = "k8s/nfs"
)

// CSIDriver is Berth's name as a CSI driver and as a provisioner.
const CSIDriver = "berth.dev"

// An ID names a volume on one node, and is safe as a file name.
type ID string

const maxID = 200

var idPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// IDFor returns the ID for an external name, such as a CSI volume handle. That is the name itself if it is safe as a
// file name, and otherwise a digest of it.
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
	Name         string            `json:"name"` // This is the PV's name, or what a pod calls it.
	Driver       string            `json:"driver"`
	FSType       string            `json:"fsType,omitempty"`
	Options      map[string]string `json:"options,omitempty"`
	MountOptions []string          `json:"mountOptions,omitempty"`
	Block        bool              `json:"block,omitempty"`    // It is used as a raw device.
	ReadOnly     bool              `json:"readOnly,omitempty"` // It is read-only for every use.
	Size         int64             `json:"size,omitempty"`     // This is the size first asked for.
	// Pod is set for an inline volume, which is declared in that pod and is deleted with it.
	Pod *Pod `json:"pod,omitempty"`
	// Dynamic is set for a persistent volume that its driver is to create.
	Dynamic bool `json:"dynamic,omitempty"`
	// MustExist is set where the spec only refers to storage that was made earlier.
	MustExist bool `json:"mustExist,omitempty"`
	// Claim is the "namespace/name" of the claim for which a dynamic volume was made. Together with Class and
	// AccessModes, it lets adoption rebuild a lost PV.
	Claim       string                              `json:"claim,omitempty"`
	Class       string                              `json:"class,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	// GivenName is the name that a person gave the volume on one machine, if its claim cannot have that name.
	GivenName string `json:"givenName,omitempty"`
	// Source is what a dynamic volume is made from. A volume that has one never starts empty.
	Source Source `json:"source,omitzero"`
	// KeyFile is the absolute path of the file that has an encrypted volume's passphrase, if a file has it.
	KeyFile string `json:"keyFile,omitempty"`
	// KeySecret is the "namespace/name" of the Secret that has it, if a Secret does. It lets adoption rebuild the PV.
	KeySecret string `json:"keySecret,omitempty"`
}

// KnownAs returns the name that a person gave the volume of a claim.
func (s Spec) KnownAs() string {
	_, claim, _ := strings.Cut(s.Claim, "/")
	return cmp.Or(s.GivenName, claim)
}

// SameSource reports whether two specs lead to the same data.
func (s Spec) SameSource(other Spec) bool {
	return s.Driver == other.Driver && s.FSType == other.FSType && s.Block == other.Block &&
		maps.Equal(s.Options, other.Options)
}
