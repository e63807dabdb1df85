package policy

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A Class is a StorageClass whose parameters have been read. Nothing else interprets them.
type Class struct {
	// Object is the StorageClass. It is empty for the parameters of a CSI request.
	Object *storagev1.StorageClass
	Name   string
	// IsBerths is true if Berth is the provisioner. Of any other class, only Wipe, WaitsForPod and AllowsGrowth count.
	IsBerths bool
	// Template has what all of the class's volumes share: the driver, its options, the filesystem and mount options.
	Template volume.Spec
	// Wipe is the method for the class's PVs that name none themselves.
	Wipe    volume.WipeMethod
	Reclaim corev1.PersistentVolumeReclaimPolicy
	// WaitsForPod is true if a claim is bound only once a pod uses it.
	WaitsForPod  bool
	AllowsGrowth bool
	// AutoGrowTo is the size up to which the class's new volumes grow by themselves, or 0.
	AutoGrowTo int64
	// AutoGrowErr says why that parameter cannot be read. The class then makes no volume.
	AutoGrowErr error
	// KeyFileErr says what is wrong with the parameter keyFile. The class then makes no volume.
	KeyFileErr error
	// MovesOnDrain is true if the class's volumes follow their pods when a node is drained.
	MovesOnDrain bool
	// Topology limits the nodes that may have the class's volumes. It is nil if all may.
	Topology *corev1.VolumeNodeAffinity
	// Ignored has a sentence for each parameter that is accepted and has no effect.
	Ignored []string

	// tiedToNode is true if a volume is to be used only on the node that made it, although others could reach it.
	tiedToNode bool
	// tiedToNodeErr says why that parameter cannot be read. It is kept for later, since only a cluster needs the value.
	tiedToNodeErr error
	// moveOnDrainErr says why that parameter cannot be read. The class then makes no volume.
	moveOnDrainErr error
}

// ParseClass reads a class. It does not judge the driver's options, which only the driver can do.
func ParseClass(object *storagev1.StorageClass) *Class {
	parameters := object.Parameters
	c := &Class{
		Object:       object,
		Name:         object.Name,
		IsBerths:     object.Provisioner == volume.CSIDriver,
		Template:     objects.FromAttributes(parameters),
		Wipe:         volume.WipeMethod(parameters[volume.ParamWipe]),
		Reclaim:      ptr.Deref(object.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
		WaitsForPod:  ptr.Deref(object.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer,
		AllowsGrowth: ptr.Deref(object.AllowVolumeExpansion, false),
		Topology:     objects.AffinityOfTopologies(object.AllowedTopologies),
	}
	c.Template.Dynamic, c.Template.Class = true, object.Name
	c.Template.MountOptions = volume.SplitMountOptions(object.MountOptions...)
	c.tiedToNode, c.tiedToNodeErr = volume.BoolOption(parameters, volume.ParamAffinity, false)
	if c.IsBerths {
		c.Ignored = objects.ParameterWarnings(parameters)
		c.readAutoGrowTo()
	}
	if c.IsBerths && c.Template.Driver == volume.Bounded {
		c.MovesOnDrain, c.moveOnDrainErr = volume.BoolOption(c.Template.Options, volume.ParamMoveOnDrain, false)
		delete(c.Template.Options, volume.ParamMoveOnDrain)
		c.readKeyFile()
	}
	return c
}

// readAutoGrowTo takes that parameter out of the options of the bounded driver. Any other driver keeps it.
func (c *Class) readAutoGrowTo() {
	text, given := c.Template.Options[volume.ParamAutoGrowTo]
	if !given || c.Template.Driver != volume.Bounded {
		return
	}
	delete(c.Template.Options, volume.ParamAutoGrowTo)
	var err error
	if c.AutoGrowTo, err = volume.ParseLimit(text); err != nil {
		c.AutoGrowErr = volume.Errorf(volume.ErrInvalid, "parameter %s: %w", volume.ParamAutoGrowTo, err)
	}
}

// ParseParameters reads parameters that come without a class, as those of a CSI request or a Docker volume do.
func ParseParameters(parameters map[string]string) *Class {
	return ParseClass(&storagev1.StorageClass{Provisioner: volume.CSIDriver, Parameters: parameters})
}

// Secrets returns the Secrets with which a claim's volume is mounted.
func (c *Class) Secrets(claim *corev1.PersistentVolumeClaim) objects.Secrets {
	return objects.SecretsFor(c.Object.Parameters, claim, NewPVName(claim))
}

// withClaimParameters returns the class as it applies to a claim that brings parameters of its own.
func (c *Class) withClaimParameters(claim *corev1.PersistentVolumeClaim) (*Class, error) {
	own, err := objects.ClaimParameters(claim.Annotations)
	if err != nil {
		return nil, err
	} else if len(own) == 0 {
		return c, nil
	}
	merged := *c.Object
	merged.Parameters = map[string]string{}
	maps.Copy(merged.Parameters, c.Object.Parameters)
	maps.Copy(merged.Parameters, own)
	return ParseClass(&merged), nil
}
