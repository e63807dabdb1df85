// Package api is what Berth's cluster roles share: a client for the API server, the names that Berth puts on
// Kubernetes' objects, and the conversion between Berth's own types and those of berth.dev/v1.
package api

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// ReportName names a node's report.
func ReportName(node string) string { return "report-" + TopologyValue(node) }

// AssignmentName names the assignment that begins with a task for a volume on a node. The name stays when the task
// changes, so an attachment's record is always named after Attach.
func AssignmentName(task berthv1.Task, id volume.ID, node string) string {
	return strings.ToLower(string(task)) + "-" + volume.Digest(24, string(id), node)
}

// NewAssignment returns an assignment for a volume.
func NewAssignment(task berthv1.Task, v *berthv1.Volume, node string) *berthv1.Assignment {
	return &berthv1.Assignment{
		ObjectMeta: metav1.ObjectMeta{Name: AssignmentName(task, v.ID, node)},
		Spec:       berthv1.Spec{Node: node, Task: task, Volume: v},
	}
}

// VolumeOf describes the volume of a PV.
func VolumeOf(pv *corev1.PersistentVolume) (*berthv1.Volume, error) {
	source, err := objects.FromPV(pv)
	if err != nil {
		return nil, err
	}
	if objects.IsBerthCSI(pv) {
		// The driver must get the same name as in kubelet's calls, which give the handle and not the PV's name.
		source.Name = pv.Spec.CSI.VolumeHandle
	}
	onlyReaders := slices.Equal(pv.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	source.ReadOnly = source.ReadOnly || onlyReaders
	return &berthv1.Volume{
		VolumeSpec: SpecToV1(source.Spec),
		PV:         pv.Name,
		Shared:     pv.Annotations[objects.NodeKey] == "",
	}, nil
}

// Assign creates an assignment. It fails with [berthv1.ErrMissingFeature] if the node's agent, going by its report,
// would ignore part of it. The report may be nil.
//
// Assign and Reassign ask for strict validation, so that a CustomResourceDefinition that is older than this build
// refuses a field instead of dropping it.
func (c *Client) Assign(ctx context.Context, report, a *berthv1.Assignment) (*berthv1.Assignment, error) {
	if err := berthv1.CheckFeatures(report, a.Spec.Node, a.Spec.RequiredFeatures()); err != nil {
		return nil, err
	}
	return c.Assignments.Create(ctx, a, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
}

// Reassign changes an assignment's spec in the manner of [Patch]. It checks only the features that the change adds,
// so that a volume can be revoked whatever has become of its agent.
func (c *Client) Reassign(
	ctx context.Context,
	report, a *berthv1.Assignment,
	change func(*berthv1.Spec),
) (*berthv1.Assignment, error) {
	changed := a.DeepCopy()
	change(&changed.Spec)
	alreadyRequired := func(f berthv1.Feature) bool { return slices.Contains(a.Spec.RequiredFeatures(), f) }
	added := slices.DeleteFunc(changed.Spec.RequiredFeatures(), alreadyRequired)
	if err := berthv1.CheckFeatures(report, a.Spec.Node, added); err != nil {
		return nil, err
	}
	return patchTo(ctx, c.Assignments, a, changed, metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict})
}
