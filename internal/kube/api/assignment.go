// Package api is what Berth's cluster roles share: the Assignment, through which
// the controller and the agents talk, and a client for the API server.
package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// GroupVersion is that of the Assignment.
var GroupVersion = schema.GroupVersion{Group: volume.CSIDriver, Version: "v1"}

// An Assignment is one piece of work for one node's agent. The controller writes
// its spec, and that agent its status. An agent begins only by a write that is
// conditional on the resource version, so it never acts on a stale spec.
type Assignment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

// AssignmentList is a list of them.
type AssignmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Assignment `json:"items"`
}

// A Task is what an agent is asked to do.
type Task string

// The tasks that end, after which the controller deletes their assignment.
const (
	Provision Task = "Provision" // becomes Delete if the claim has gone
	Grow      Task = "Grow"
	Delete    Task = "Delete"
	Wipe      Task = "Wipe"
	Fence     Task = "Fence" // detach a volume from another node
)

// Report is the standing task of each node: say what it has.
const Report Task = "Report"

// The tasks through which the record of one attachment goes.
const (
	Attach   Task = "Attach"   // only now may the node begin to use the volume
	Withdraw Task = "Withdraw" // stay attached, and begin no use
	Detach   Task = "Detach"
	Revoke   Task = "Revoke" // the volume was taken; drop its mounts unflushed
	Disown   Task = "Disown" // somebody else will detach it
)

// Attachment reports whether the task is one of an attachment's record.
func (t Task) Attachment() bool {
	return slices.Contains([]Task{Attach, Withdraw, Detach, Revoke, Disown}, t)
}

// Spec is what the controller asks.
type Spec struct {
	Node   string  `json:"node"`
	Task   Task    `json:"task"`
	Volume *Volume `json:"volume,omitempty"`
	// Attempt rises to have a task done again.
	Attempt int64 `json:"attempt,omitempty"`
	// From is the node that a Fence detaches from.
	From string `json:"from,omitempty"`
	// Fenced is set once a revoked attachment keeps no other node from the volume.
	Fenced bool `json:"fenced,omitempty"`
	// Bound, in a Report, names the discovered disks that may hold a claim's data.
	Bound []string `json:"bound,omitempty"`
	// Confirmed, in a Report, names those of the node's unconfirmed volumes that have a PV.
	Confirmed []volume.ID `json:"confirmed,omitempty"`
	// Wipeable, in a Report, has the paths of the claimed, hand-written local PVs that may come to be wiped, by UID.
	Wipeable map[types.UID]string `json:"wipeable,omitempty"`
}

// Volume is all that an agent is told of one. It holds no secret.
type Volume struct {
	volume.Spec
	// PV names its PersistentVolume, if it has one.
	PV string `json:"pv,omitempty"`
	// Shared is set if other nodes reach the same data by the same name.
	Shared bool `json:"shared,omitempty"`
	// Pooled, in a Provision, is set if no other node could possibly do so.
	Pooled  bool              `json:"pooled,omitempty"`
	Kept    map[string]string `json:"kept,omitempty"`
	Content volume.Content    `json:"content,omitempty"`
	// GrowTo is the size that a Grow asks for. In an attachment, it is the size to
	// which the device has grown while the filesystem has not.
	GrowTo int64             `json:"growTo,omitempty"`
	Wipe   volume.WipeMethod `json:"wipe,omitempty"`
	// Of is the UID of the PV that a Delete or a Wipe reclaims.
	Of types.UID `json:"of,omitempty"`
	// Discovered is set for a disk that its agent offered, with the Drive that it had then.
	Discovered bool   `json:"discovered,omitempty"`
	Drive      string `json:"drive,omitempty"`
	// Neighbours are the paths of the node's other volumes, which a wipe must spare.
	Neighbours   map[string]string `json:"neighbours,omitempty"`
	RemoteDetach bool              `json:"remoteDetach,omitempty"`
	// Listed is its name in the Node's status, if kubelet mounts it without CSI.
	Listed string `json:"listed,omitempty"`
}

// VolumeOf describes the volume of a PV.
func VolumeOf(pv *corev1.PersistentVolume) (*Volume, error) {
	source, err := objects.FromPV(pv)
	if Ours(pv) { // as in kubelet's calls, which do not name the PV
		source.Name = pv.Spec.CSI.VolumeHandle
	}
	source.ReadOnly = source.ReadOnly ||
		slices.Equal(pv.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	return &Volume{Spec: source.Spec, PV: pv.Name, Shared: pv.Annotations[NodeKey] == ""}, err
}

// A Result is how a task stands.
type Result string

// The results. After Failed, NoSpace and Waiting the agent tries again by itself,
// except for an attachment.
const (
	Pending  Result = ""
	Working  Result = "Working"
	Done     Result = "Done"
	Failed   Result = "Failed"
	NoSpace  Result = "NoSpace"
	Waiting  Result = "Waiting"  // the device has grown, and this node will grow the filesystem
	Deferred Result = "Deferred" // likewise, but whichever node mounts it next will
)

// Status is what the agent answers.
type Status struct {
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`
	Result             Result `json:"result,omitempty"`
	Message            string `json:"message,omitempty"`
	// Touched is set unless every try so far was refused with nothing changed.
	Touched  bool              `json:"touched,omitempty"`
	Capacity int64             `json:"capacity,omitempty"`
	Kept     map[string]string `json:"kept,omitempty"`
	Device   string            `json:"device,omitempty"`
	// InUse is stored before the node attaches or mounts, and cleared after it unmounts.
	InUse bool `json:"inUse,omitempty"`
	// Used is stored before a pod is given the volume.
	Used      bool       `json:"used,omitempty"`
	Inventory *Inventory `json:"inventory,omitempty"`
}

// Outcome returns the result of the spec as it is now.
func (a *Assignment) Outcome() Result {
	if a.Status.ObservedGeneration != a.Generation {
		return Pending
	}
	return a.Status.Result
}

// Holds reports whether this is the record of an attachment that may still stand.
func (a *Assignment) Holds() bool {
	return a.Spec.Task.Attachment() && a.Spec.Task != Disown && !a.Spec.Fenced
}

// Describe says in one sentence how the task stands.
func (a *Assignment) Describe() string {
	task := strings.ToLower(string(a.Spec.Task))
	switch a.Outcome() {
	case Pending:
		return fmt.Sprintf(
			"the agent on node %s has not begun to %s it; see whether its berth-node pod runs",
			a.Spec.Node,
			task,
		)
	case Working:
		return fmt.Sprintf("node %s is at work to %s it", a.Spec.Node, task)
	case Done:
		return ""
	default:
		return fmt.Sprintf("node %s cannot %s it: %s", a.Spec.Node, task, a.Status.Message)
	}
}

// An Inventory is what a node has.
type Inventory struct {
	Pools       []Pool        `json:"pools,omitempty"`
	Drivers     []Driver      `json:"drivers,omitempty"`
	Disks       []disks.Disk  `json:"disks,omitempty"`
	Unconfirmed []Unconfirmed `json:"unconfirmed,omitempty"`
	Faults      []Fault       `json:"faults,omitempty"`
	// Homes has the filesystem or the drive that each wipeable PV was first found on, by UID.
	Homes map[types.UID]volume.Home `json:"homes,omitempty"`
}

// A Fault is one thing that is wrong with a persistent volume on a node.
type Fault struct {
	Volume volume.ID `json:"volume"`
	volume.Fault
}

// DescribeFaults joins the messages of a volume's faults.
func DescribeFaults(faults []volume.Fault) string {
	var messages []string
	for _, fault := range faults {
		messages = append(messages, fault.Message)
	}
	return strings.Join(messages, "; also, ")
}

// Faults returns those that a report lists. The report may be nil.
func (a *Assignment) Faults() []Fault {
	if a == nil || a.Status.Inventory == nil {
		return nil
	}
	return a.Status.Inventory.Faults
}

// Unconfirmed is a volume in a node's pools whose PV may have been lost. Unless it
// has one, it awaits adoption, and its claim must not get an empty volume.
type Unconfirmed struct {
	ID    volume.ID `json:"id"`
	Claim string    `json:"claim"` // "namespace/name"
}

// Refusal says why the volume's claim gets no new one.
func (u Unconfirmed) Refusal(node string) error {
	return volume.Errorf(volume.ErrRefused, "node %s has volume %s, which was made for this claim and has no "+
		"PersistentVolume; in that node's agent pod, `berth sync --adopt` prints the PV that gives it back, "+
		"and after that `berth delete volume --force %[2]s` would erase it", node, u.ID)
}

// A Pool is one of a node's pools, in bytes.
type Pool struct {
	Name    string `json:"name"`
	Path    string `json:"path"`
	Total   int64  `json:"total"`
	Free    int64  `json:"free"`
	Volumes int    `json:"volumes"`
	Problem string `json:"problem,omitempty"`
}

// A Driver is one of a node's drivers.
type Driver struct {
	Name         string `json:"name"`
	Pooled       bool   `json:"pooled,omitempty"`
	Attaches     bool   `json:"attaches,omitempty"`
	RemoteDetach bool   `json:"remoteDetach,omitempty"`
	Problem      string `json:"problem,omitempty"`
}

// Driver returns the driver of that name, if the node has it.
func (i *Inventory) Driver(name string) (Driver, bool) {
	if i != nil {
		if at := slices.IndexFunc(i.Drivers, func(d Driver) bool { return d.Name == name }); at >= 0 {
			return i.Drivers[at], true
		}
	}
	return Driver{}, false
}

// Copy returns a deep copy.
func (a *Assignment) Copy() *Assignment { return clone(a) }

// DeepCopyObject implements runtime.Object.
func (a *Assignment) DeepCopyObject() runtime.Object { return clone(a) }

// DeepCopyObject implements runtime.Object.
func (l *AssignmentList) DeepCopyObject() runtime.Object { return clone(l) }

func clone[T any](from *T) *T {
	to := new(T)
	data, _ := json.Marshal(from) // plain data always encodes
	_ = json.Unmarshal(data, to)
	return to
}
