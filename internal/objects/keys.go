// Package objects translates between Kubernetes' objects and Berth's vocabulary. It turns a pod's volume, a
// PersistentVolume or a class's parameters into a volume.Spec, builds the PersistentVolume of a volume that Berth has
// made, and names every annotation that Berth reads or writes. It does no I/O.
package objects

// KeyPrefix starts Berth's own annotations. They are stored with the objects, so their names never change.
const KeyPrefix = "berth.dev/"

// These are the annotations of a PersistentVolume.
const (
	// WipeKey holds the method with which the volume is wiped.
	WipeKey = KeyPrefix + "wipe"
	// UnhealthyKey says what is wrong with the volume or its disk.
	UnhealthyKey = KeyPrefix + "unhealthy"
	// DiscoveredInKey holds the discovery directory in which the disk was found.
	DiscoveredInKey = KeyPrefix + "discovered-in"
	// DriveKey holds the id of the drive that is mounted at a discovered directory.
	DriveKey = KeyPrefix + "drive"
	// DeletingKey holds the PV's own UID once one machine has begun to delete its volume.
	DeletingKey = KeyPrefix + "deleting"
	// NodeKey names the node of a cluster that stores the volume, if one does.
	NodeKey = KeyPrefix + "node"
	// NodeGoneKey says since when that node is missing.
	NodeGoneKey = KeyPrefix + "node-gone-since"
	// ContentKey holds the volume.Content of a cluster's volume.
	ContentKey = KeyPrefix + "content"
	// OptionsKey holds, as JSON, the options that a cluster's volume was made with. It is present only if the
	// driver returned further options.
	OptionsKey = KeyPrefix + "provisioned-with"
)

// ProposedNodeKey is on a cluster's claim while Berth, and not the scheduler, has chosen the node that it holds.
const ProposedNodeKey = KeyPrefix + "proposed-node"

// These are the annotations of a cluster's claim that are about moves.
const (
	// MoveOnDrainKey, if true or false, says whether its volume follows its pod on a drain, whatever its class says.
	MoveOnDrainKey = KeyPrefix + "move-on-drain"
	// MovedKey says when its volume last came to another node.
	MovedKey = KeyPrefix + "moved"
)

// RequestedByKey is on an assignment that the controller did not make, and names the command that did.
const RequestedByKey = KeyPrefix + "requested-by"

// These are the annotations of claims and pods on one machine.
const (
	// ClaimParametersKey holds, as JSON, the parameters that a claim adds to its class's.
	ClaimParametersKey = KeyPrefix + "parameters"
	// GrownFromKey holds the bytes that a claim asked for before `berth volume grow` raised its request.
	GrownFromKey = KeyPrefix + "grown-from"
	// DockerNameKey marks a claim or a PV that came through the Docker plugin, with the name that it has there.
	DockerNameKey = KeyPrefix + "docker-name"
	// GivenNameKey holds the name that `berth volume create` was given, if a claim cannot have that name. A
	// released PV and the pod of a fixed mount have it from their claims.
	GivenNameKey = KeyPrefix + "name"
	// ProtectedKey, if true, keeps a claim from being deleted. Only `berth volume unprotect` lifts the protection.
	ProtectedKey = KeyPrefix + "protected"
	// MountPathKey holds the path of the fixed mount that a pod stands for.
	MountPathKey = KeyPrefix + "mount-path"
	// MountFlagsKey holds the flags of that mount, separated by commas.
	MountFlagsKey = KeyPrefix + "mount-flags"
	// MountRootKey holds the root that made that mount. A copy of that root leaves the path alone.
	MountRootKey = KeyPrefix + "mount-root"
	// OwnerKey holds a pod's volume.Owner.
	OwnerKey = KeyPrefix + "owner"
	// MountCountKey counts the open Mount calls of a pod that stands for a mount by Docker.
	MountCountKey = KeyPrefix + "docker-mounts"
)

// AnnotationsOf lists all of Berth's own annotations, by the kind of object that has them.
var AnnotationsOf = map[string][]string{
	"PersistentVolume": {
		WipeKey, UnhealthyKey, DiscoveredInKey, DriveKey, DeletingKey, NodeKey, NodeGoneKey, ContentKey, OptionsKey,
		AutoGrowToKey, AutoGrowBlockedKey, IOLimitsKey, DockerNameKey, GivenNameKey,
	},
	"PersistentVolumeClaim": {
		ClaimParametersKey, GrownFromKey, DockerNameKey, GivenNameKey, ProtectedKey, ProposedNodeKey, MoveOnDrainKey,
		MovedKey,
	},
	"Pod": {GivenNameKey, MountPathKey, MountFlagsKey, MountRootKey, OwnerKey, MountCountKey},
}

// These are the annotations of Kubernetes that Berth reads.
const (
	// DefaultClassKey marks the default class.
	DefaultClassKey = "storageclass.kubernetes.io/is-default-class"
	// ProvisionedByKey names the provisioner that made a PV. A hand-written PV does not have it.
	ProvisionedByKey = "pv.kubernetes.io/provisioned-by"
	// AlphaAffinity held a PV's node affinity before that had a field.
	AlphaAffinity = "volume.alpha.kubernetes.io/node-affinity"
)
