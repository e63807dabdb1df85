package v1

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"

	"github.com/berth-storage/berth/internal/volume"
)

// This file keeps a controller and an agent of different versions from misunderstanding each other. The controller
// asks only for what the agent has listed among its features. Should more reach the agent anyway, it refuses the task.
//
// An agent of the first release refuses an unknown task, but ignores an unknown field. If a node is rolled back to it,
// the report also keeps the newer agent's features until its next change. So a field whose loss would cost data, such
// as a volume's source, must come with a task of its own.

// A Feature is a set of tasks or fields that an agent understands.
type Feature string

// The features of the first release, whose agents list none.
const (
	FeatureProvision Feature = "Provision"
	FeatureGrow      Feature = "Grow"
	FeatureDelete    Feature = "Delete"
	FeatureWipe      Feature = "Wipe"
	FeatureFence     Feature = "Fence"
	// FeatureAttach covers all the tasks of an attachment.
	FeatureAttach Feature = "Attach"
)

// The features that came later.
const (
	// FeatureConfirmedVolumes covers [ReportSpec.Confirmed].
	FeatureConfirmedVolumes Feature = "ConfirmedVolumes"
	// FeatureWipeablePVs covers [ReportSpec.Wipeable].
	FeatureWipeablePVs Feature = "WipeablePVs"
	// FeatureAutoGrow covers [ReportSpec.AutoGrow].
	FeatureAutoGrow Feature = "AutoGrow"
	// FeatureVolumeList covers [Inventory.Volumes].
	FeatureVolumeList Feature = "VolumeList"
	// FeatureSnapshots covers all the tasks about snapshots, Restore and [VolumeSpec.Source].
	FeatureSnapshots Feature = "Snapshots"
	// FeatureTransfers covers Send, Receive, Import and [Inventory.Snapshots].
	FeatureTransfers Feature = "Transfers"
	// FeatureEncryption covers the option encrypted, and [VolumeSpec.KeySecret]. An agent without it also refuses that
	// option by itself, as it does any that it does not know.
	FeatureEncryption Feature = "Encryption"
	// FeatureIOLimits covers the options that limit I/O, and [ReportSpec.IOLimits].
	FeatureIOLimits Feature = "IOLimits"
)

func firstReleaseFeatures() []Feature {
	return []Feature{FeatureProvision, FeatureGrow, FeatureDelete, FeatureWipe, FeatureFence, FeatureAttach}
}

// AllFeatures returns the features of this build's agent.
func AllFeatures() []Feature {
	return append(firstReleaseFeatures(), FeatureConfirmedVolumes, FeatureWipeablePVs, FeatureAutoGrow,
		FeatureVolumeList, FeatureSnapshots, FeatureTransfers, FeatureEncryption, FeatureIOLimits)
}

// RequiredFeatures returns the features without which an agent would ignore part of the spec.
func (s *Spec) RequiredFeatures() []Feature {
	var required []Feature
	if s.Task.IsTransfer() || s.Transfer != nil {
		required = append(required, FeatureTransfers)
	}
	switch {
	case s.Task.IsTransfer():
	case s.Task == Report: // Every agent answers a report, which is how its features become known.
	case s.Task.IsAttachment():
		required = append(required, FeatureAttach)
	case s.Task == Restore || s.Task.IsAboutSnapshots():
		required = append(required, FeatureSnapshots)
	default: // Each other one-off task is a feature of the same name.
		required = append(required, Feature(s.Task))
	}
	hasSource := s.Volume != nil && s.Volume.Source != nil
	if (hasSource || s.Snapshots != nil) && !slices.Contains(required, FeatureSnapshots) {
		required = append(required, FeatureSnapshots)
	}
	if len(s.Confirmed) > 0 {
		required = append(required, FeatureConfirmedVolumes)
	}
	if len(s.Wipeable) > 0 {
		required = append(required, FeatureWipeablePVs)
	}
	if len(s.AutoGrow) > 0 {
		required = append(required, FeatureAutoGrow)
	}
	volumes := s.volumes()
	if slices.ContainsFunc(volumes, VolumeSpec.isEncrypted) {
		required = append(required, FeatureEncryption)
	}
	if len(s.IOLimits) > 0 || slices.ContainsFunc(volumes, VolumeSpec.isLimited) {
		required = append(required, FeatureIOLimits)
	}
	return required
}

// volumes returns those that the task works on.
func (s *Spec) volumes() (all []VolumeSpec) {
	if s.Volume != nil {
		all = append(all, s.Volume.VolumeSpec)
	}
	if s.Transfer != nil {
		for _, v := range s.Transfer.Volumes {
			all = append(all, v.VolumeSpec)
		}
	}
	return all
}

func (v VolumeSpec) hasOwnOption(key string) bool {
	_, given := v.Options[key]
	return given && v.Driver == volume.Bounded
}

func (v VolumeSpec) isEncrypted() bool {
	return v.KeySecret != "" || v.hasOwnOption(volume.OptionEncrypted)
}

func (v VolumeSpec) isLimited() bool {
	return slices.ContainsFunc(volume.IOLimitOptions, v.hasOwnOption)
}

// HasFeature reports whether the agent that answers this report has a feature. An agent that lists none has those of
// the first release. The same is assumed of one that has not answered yet, whose report may be nil, and of all agents
// while the CustomResourceDefinition is too old to store the list.
func (a *Assignment) HasFeature(feature Feature) bool {
	if a == nil || len(a.Status.Features) == 0 {
		return slices.Contains(firstReleaseFeatures(), feature)
	}
	return slices.Contains(a.Status.Features, feature)
}

// ErrMissingFeature is the kind of error that [CheckFeatures] returns.
var ErrMissingFeature = errors.New("lacks a feature")

// CheckFeatures fails unless a node's agent, going by its report, has the required features. The report may be nil.
// The error is worded for an event on the claim, the PV or the pod that waits.
func CheckFeatures(report *Assignment, node string, required []Feature) error {
	var missing []string
	for _, feature := range required {
		if !report.HasFeature(feature) {
			missing = append(missing, string(feature))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("it waits for the agent on node %s, which %w (%s); "+
		"upgrade Berth's chart and that node's berth-node pod",
		node, ErrMissingFeature, strings.Join(missing, ", "))
}

// CheckUnderstood fails if the spec, as it is stored, has a task or a field that this build does not know.
func (s *Spec) CheckUnderstood() error {
	for _, feature := range s.RequiredFeatures() {
		if !slices.Contains(AllFeatures(), feature) {
			return fmt.Errorf("this agent does not know the task %s; upgrade it", s.Task)
		}
	}
	if len(s.UnknownFields) > 0 {
		return fmt.Errorf("this agent does not know %s in the task; upgrade it", strings.Join(s.UnknownFields, ", "))
	}
	return nil
}

var _ json.Unmarshaler = (*Spec)(nil)

// UnmarshalJSON decodes a spec, and notes its unknown fields. They are no error here, since one assignment must not
// break the watch of all the others.
func (s *Spec) UnmarshalJSON(data []byte) error {
	type withoutMethods Spec
	*s = Spec{}
	unknown, err := strictjson.UnmarshalStrict(data, (*withoutMethods)(s), strictjson.DisallowUnknownFields)
	for _, problem := range unknown {
		path := problem.Error()
		if field, ok := errors.AsType[strictjson.FieldError](problem); ok {
			path = field.FieldPath()
		}
		s.UnknownFields = append(s.UnknownFields, "spec."+path)
	}
	return err
}
