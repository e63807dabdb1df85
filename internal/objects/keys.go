// Package objects translates between Kubernetes' objects and Berth's vocabulary. It turns a pod's volume, a
// PersistentVolume or a class's parameters into a volume.Spec, builds the PersistentVolume of a volume that Berth has
// made, and names every annotation that Berth reads or writes. It does no I/O.
package objects

import "github.com/berth-storage/berth/internal/volume"

const (
	// ClaimParametersKey is the annotation that holds, as JSON, the parameters that a claim on
	// one machine adds to its class's.
	ClaimParametersKey = volume.CSIDriver + "/parameters"
	// DefaultClassKey is the annotation that marks the default class.
	DefaultClassKey = "storageclass.kubernetes.io/is-default-class"
)

// AlphaAffinity is the annotation that held a PV's node affinity before it had a field.
const AlphaAffinity = "volume.alpha.kubernetes.io/node-affinity"
