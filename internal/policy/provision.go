package policy

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// NewPVName returns the name of the PV that provisioning would give a claim.
func NewPVName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

// NewVolumeID returns the id of the volume that provisioning would give a claim.
func NewVolumeID(claim *corev1.PersistentVolumeClaim) volume.ID {
	return volume.IDFor(NewPVName(claim))
}

// MayProvision reports whether it is up to Berth to make a volume for a claim. The class is nil if it does not exist.
func MayProvision(claim *corev1.PersistentVolumeClaim, class *Class) bool {
	return class != nil && class.IsBerths && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
}

// CheckSelector refuses a new volume to a claim that selects among the existing PVs by their labels.
func (s Site) CheckSelector(claim *corev1.PersistentVolumeClaim) error {
	switch {
	case claim.Spec.Selector == nil:
		return nil
	case s == OneMachine: // This follows a sentence about the PVs that were tried.
		return errors.New("a claim with a selector gets no new volume")
	}
	return volume.Errorf(volume.ErrInvalid, "a claim with a selector binds only to a PersistentVolume that exists")
}

// An Order describes a volume that is to be made.
type Order struct {
	// Claim is nil for a CSI request.
	Claim *corev1.PersistentVolumeClaim
	Class *Class
	Spec  volume.Spec
	// HasSource is true if the volume is to start with the contents of another, or of a snapshot.
	HasSource bool
	// From is the claim or the snapshot that a claim names as its source. The caller finds that, and sets Spec.Source.
	From objects.DataSource
	// Populator names the kind and the object of a claim's source, if another controller is to fill the claim from it.
	// That controller has a volume made for a claim of its own, and then hands it over.
	Populator string
	// ManyNodes is true if several nodes are to use the volume at once.
	ManyNodes bool
}

// OrderForClaim returns the order for a claim that [MayProvision] accepts. Only on one machine may the claim add
// parameters, because on a cluster its author is not trusted as the author of a class is.
func (s Site) OrderForClaim(claim *corev1.PersistentVolumeClaim, class *Class) (*Order, error) {
	limitOfClass := class.AutoGrowTo
	if s == OneMachine {
		var err error
		if class, err = class.withClaimParameters(claim); err != nil {
			return nil, err
		}
	}
	o := newOrder(class, NewVolumeID(claim), objects.Request(claim))
	modes := claim.Spec.AccessModes
	o.Claim, o.Spec.Claim, o.Spec.AccessModes = claim, claim.Namespace+"/"+claim.Name, modes
	o.Spec.Block = objects.IsBlock(claim.Spec.VolumeMode)
	if o.Spec.KeyFile == "" {
		o.Spec.KeySecret = objects.PathOf(class.Secrets(claim).Stage)
	}
	o.HasSource = claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil
	if from := objects.DataSourceOf(&claim.Spec); from.IsBerths() {
		o.From = from
	} else if claim.Spec.DataSourceRef != nil {
		o.Populator = string(from.Kind) + " " + from.Name
	}
	// Backup tools ask for ReadOnlyMany to read a copy. All of its readers then run on its node.
	readersAnywhere := slices.Contains(modes, corev1.ReadOnlyMany) && o.From.Kind == objects.NoSource
	o.ManyNodes = slices.Contains(modes, corev1.ReadWriteMany) || readersAnywhere
	// A class serves claims of all sizes and modes, so a limit of its own that does not fit this one is only noted.
	if err := o.CheckAutoGrow(); err != nil && class.AutoGrowTo != limitOfClass {
		return nil, volume.Errorf(volume.ErrInvalid, "parameter %s: %w", volume.ParamAutoGrowTo, err)
	}
	return o, nil
}

// A Request is what a CSI client asks for.
type Request struct {
	Name       string
	Parameters map[string]string
	// FSType, if set, takes precedence over the parameters.
	FSType string
	// MinBytes and MaxBytes limit the size. Zero means no limit.
	MinBytes, MaxBytes int64
	Block, ManyNodes   bool
	Source             volume.Source
}

// OrderForRequest returns the order for a CSI client's request.
func OrderForRequest(r Request) *Order {
	const maxCSIVolumeID, defaultSize = 128, volume.GiB
	id := volume.IDFor(r.Name)
	if len(id) > maxCSIVolumeID {
		id = volume.IDFor("/" + r.Name) // The slash makes the id a digest.
	}
	size := cmp.Or(r.MinBytes, min(defaultSize, cmp.Or(r.MaxBytes, defaultSize)))
	o := newOrder(ParseParameters(r.Parameters), id, size)
	o.Spec.Block, o.Spec.FSType = r.Block, cmp.Or(r.FSType, o.Spec.FSType)
	o.Spec.Source, o.HasSource, o.ManyNodes = r.Source, !r.Source.IsZero(), r.ManyNodes
	return o
}

func newOrder(class *Class, id volume.ID, size int64) *Order {
	spec := class.Template
	spec.Options, spec.MountOptions = maps.Clone(spec.Options), slices.Clone(spec.MountOptions)
	spec.ID, spec.Name, spec.Size = id, string(id), size
	return &Order{Class: class, Spec: spec}
}

// Reach says from where a volume can be used.
type Reach int

const (
	// OneNode is a volume that only the node which made it can use.
	OneNode Reach = iota
	// AnyNode is a volume that every node with its driver can use.
	AnyNode
)

// ErrOneNodeOnly is the answer to a CSI client that wants a volume in a pool on several nodes.
var ErrOneNodeOnly = volume.Errorf(volume.ErrInvalid, "a volume in a pool is on one node only")

// CheckOrder refuses an order that no new volume could satisfy, and otherwise says from where the volume can be used.
// StoredOnNode tells whether the order's driver keeps the data on the node.
func (s Site) CheckOrder(o *Order, storedOnNode bool) (Reach, error) {
	refuse := func(text string) (Reach, error) { return OneNode, volume.Errorf(volume.ErrInvalid, "%s", text) }
	if err := cmp.Or(o.Class.AutoGrowErr, o.Class.moveOnDrainErr); err != nil {
		return OneNode, err
	}
	if err := s.checkKey(o); err != nil {
		return OneNode, err
	}
	if s == CSIService {
		// No PV stands for such a volume, so there would be nowhere to keep a wipe method.
		switch {
		case !storedOnNode || o.Class.Wipe != "":
			return refuse("this service makes only volumes in the node's pools, and takes no wipe parameter")
		case o.Class.AutoGrowTo > 0:
			return refuse("this service takes no parameter autoGrowTo, since only its client can raise a request")
		case o.ManyNodes:
			return OneNode, ErrOneNodeOnly
		}
		return OneNode, nil
	}
	shareable, selectorErr := !storedOnNode && !o.Class.tiedToNode, s.CheckSelector(o.Claim)
	switch {
	case s == Cluster && o.Class.tiedToNodeErr != nil:
		return OneNode, o.Class.tiedToNodeErr
	case s == Cluster && selectorErr != nil: // One machine's binder has checked this before it orders anything.
		return OneNode, selectorErr
	case o.HasSource && o.Spec.Source.IsZero():
		return refuse("Berth fills a volume only from a dataSource that is a claim or a VolumeSnapshot of its own, " +
			"and makes no empty one in its place")
	case o.HasSource && s == Cluster && !storedOnNode:
		return refuse("on a cluster, only a class of bounded volumes can serve a claim that has a dataSource")
	case s == OneMachine: // All pods are on the one node, so every access mode is satisfied.
		return OneNode, nil
	case shareable:
		return AnyNode, nil
	case o.ManyNodes:
		return refuse("this class's volumes are on one node; ask for ReadWriteOnce, " +
			"which all pods of that node can share, or use an NFS class")
	}
	return OneNode, nil
}

// CheckWipe refuses a new volume that could not later be wiped as its class asks.
func CheckWipe(method volume.WipeMethod, plan volume.Plan) error {
	if method.Overwrites() && !plan.OnNode {
		return volume.Errorf(volume.ErrInvalid,
			"parameter wipe: the data of driver %s is not on this machine, so it can only be removed", plan.Driver)
	}
	return nil
}

// PV returns the PersistentVolume for the volume that was made for a claim's order. The PV is not bound yet.
func (o *Order) PV(made volume.Spec, state volume.DriverState) *corev1.PersistentVolume {
	pv := objects.NewPV(made, state)
	pv.Spec.AccessModes, pv.Spec.VolumeMode = o.Claim.Spec.AccessModes, o.Claim.Spec.VolumeMode
	pv.Spec.StorageClassName, pv.Spec.MountOptions = o.Class.Name, o.Class.Object.MountOptions
	pv.Spec.PersistentVolumeReclaimPolicy = o.Class.Reclaim
	secrets := o.Class.Secrets(o.Claim)
	pv.Spec.CSI.NodePublishSecretRef, pv.Spec.CSI.NodeExpandSecretRef = secrets.Publish, secrets.Expand
	if o.Class.Wipe != "" {
		pv.Annotations[objects.WipeKey] = string(o.Class.Wipe)
	}
	if !o.Spec.Block {
		objects.SetAutoGrowLimit(pv, o.Class.AutoGrowTo)
	}
	return pv
}
