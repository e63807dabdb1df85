package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const resizeFailed = "VolumeResizeFailed"

func growing(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == corev1.ClaimBound &&
		(claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0 || len(claim.Status.AllocatedResourceStatuses) > 0)
}

// grow has an agent grow a claim's volume, filesystem and all, so that nobody waits
// for kubelet to notice. Only a shared volume that no node has is left to kubelet.
func (c *controller) grow(
	ctx context.Context,
	name string,
	pv *corev1.PersistentVolume,
	claim *corev1.PersistentVolumeClaim,
) error {
	jobs := c.jobs(name, berthv1.Grow)
	if pv == nil || !objects.IsBerthCSI(pv) || claim == nil || !growing(claim) {
		return c.remove(ctx, jobs...)
	}
	size := claim.Spec.Resources.Requests.Storage().Value()
	if len(jobs) == 0 {
		if state := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]; pv.Spec.Capacity.Storage().
			Value() >=
			size &&
			strings.HasPrefix(string(state), "NodeResize") {
			return nil // it is kubelet's turn
		}
		return c.beginGrowth(ctx, pv, claim, size)
	}
	job := jobs[0]
	switch {
	case len(jobs) > 1:
		return c.remove(ctx, jobs[1:]...)
	case job.Spec.Volume.Shared && !c.ready(job.Spec.Node):
		return c.remove(ctx, job)
	case job.Spec.Volume.GrowTo != size:
		return c.reassign(ctx, job, func(s *berthv1.Spec) { s.Volume.GrowTo = size })
	}
	switch outcome := job.Outcome(); outcome {
	case berthv1.Done:
		if err := c.raise(ctx, pv, job.Status.Capacity); err != nil {
			return err
		}
		return c.setGrowth(
			ctx,
			claim,
			growth{
				capacity: job.Status.Capacity,
				event:    "VolumeResizeSuccessful",
				message:  "it has grown to " + volume.FormatSize(job.Status.Capacity),
			},
		)
	case berthv1.Deferred:
		if err := c.raise(ctx, pv, size); err != nil {
			return err
		}
		if err := c.setGrowth(ctx, claim, pending(corev1.PersistentVolumeClaimNodeResizePending, job)); err != nil {
			return err
		}
		return c.remove(ctx, job)
	case berthv1.Waiting:
		return c.setGrowth(ctx, claim, pending(corev1.PersistentVolumeClaimControllerResizeInProgress, job))
	case berthv1.Failed, berthv1.NoSpace:
		c.explain(job, claim, resizeFailed)
		state := corev1.PersistentVolumeClaimControllerResizeInProgress
		if !job.Status.MayHaveSideEffects { // the request may be lowered again
			state = corev1.PersistentVolumeClaimControllerResizeInfeasible
		}
		return c.setGrowth(
			ctx,
			claim,
			growth{state: state, condition: corev1.PersistentVolumeClaimControllerResizeError, message: job.Describe()},
		)
	default:
		c.explain(job, claim, resizeFailed)
		return nil
	}
}

func pending(state corev1.ClaimResourceStatus, job *berthv1.Assignment) growth {
	return growth{
		state:     state,
		condition: corev1.PersistentVolumeClaimFileSystemResizePending,
		event:     "FileSystemResizeRequired",
		message:   job.Status.Message,
	}
}

func (c *controller) beginGrowth(
	ctx context.Context,
	pv *corev1.PersistentVolume,
	claim *corev1.PersistentVolumeClaim,
	size int64,
) error {
	v, err := api.VolumeOf(pv)
	if err != nil {
		return err
	}
	v.Size, v.GrowTo = claim.Status.Capacity.Storage().Value(), size
	node, err := c.userOf(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return err
	}
	if node == "" {
		if node, err = c.nodeFor(pv, v); err != nil {
			c.warn(claim, resizeFailed, "%v", err)
			return nil
		}
	}
	// The claim must not say that it grows while its agent cannot be asked.
	assignment := api.NewAssignment(berthv1.Grow, v, node)
	if err := berthv1.CheckFeatures(c.report(node), node, assignment.Spec.RequiredFeatures()); err != nil {
		return c.explainMissingFeature(err, pv.Name, claim, resizeFailed)
	}
	// This fails for a claim that the cache shows as it was before it grew.
	if err := c.setGrowth(ctx, claim, growth{
		state: corev1.PersistentVolumeClaimControllerResizeInProgress, condition: corev1.PersistentVolumeClaimResizing,
		event: "Resizing", message: fmt.Sprintf("node %s is growing it to %s", node, volume.FormatSize(size)),
	}); err != nil {
		return err
	}
	return c.assign(ctx, assignment)
}

// userOf returns a Ready node on which a pod runs with the claim, or "".
func (c *controller) userOf(ctx context.Context, namespace, claim string) (string, error) {
	pods, err := c.client.Core.Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
	if err != nil {
		return "", err
	}
	for _, pod := range pods.Items {
		namesClaim := func(v corev1.Volume) bool { return objects.ClaimName(&pod, &v) == claim }
		if c.ready(pod.Spec.NodeName) && slices.ContainsFunc(pod.Spec.Volumes, namesClaim) {
			return pod.Spec.NodeName, nil
		}
	}
	return "", nil
}

func (c *controller) raise(ctx context.Context, pv *corev1.PersistentVolume, size int64) error {
	_, err := api.Patch(ctx, c.client.Core.PersistentVolumes(), pv, func(pv *corev1.PersistentVolume) {
		if pv.Spec.Capacity.Storage().Value() < size {
			pv.Spec.Capacity[corev1.ResourceStorage] = volume.Quantity(size)
		}
	})
	return err
}

// growth is how a claim shows a resize. Without a state, the resize has ended.
type growth struct {
	state          corev1.ClaimResourceStatus
	condition      corev1.PersistentVolumeClaimConditionType
	capacity       int64
	event, message string
}

var growthConditions = []corev1.PersistentVolumeClaimConditionType{
	corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
	corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
}

func (c *controller) setGrowth(ctx context.Context, claim *corev1.PersistentVolumeClaim, g growth) error {
	stored, err := api.Patch(
		ctx,
		c.client.Core.PersistentVolumeClaims(claim.Namespace),
		claim,
		func(claim *corev1.PersistentVolumeClaim) {
			s, shown := &claim.Status, false
			s.Conditions = slices.DeleteFunc(s.Conditions, func(have corev1.PersistentVolumeClaimCondition) bool {
				same := have.Type == g.condition && have.Message == g.message
				shown = shown || same
				return !same && slices.Contains(growthConditions, have.Type)
			})
			s.AllocatedResources = corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()}
			if g.state == "" {
				s.AllocatedResourceStatuses, s.Capacity = nil, corev1.ResourceList{
					corev1.ResourceStorage: volume.Quantity(g.capacity),
				}
				return
			}
			s.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
				corev1.ResourceStorage: g.state,
			}
			if !shown {
				s.Conditions = append(
					s.Conditions,
					corev1.PersistentVolumeClaimCondition{
						Type:               g.condition,
						Status:             corev1.ConditionTrue,
						LastTransitionTime: metav1.Now(),
						Message:            g.message,
					},
				)
			}
		},
		"status",
	)
	if err == nil && stored != claim && g.event != "" {
		c.events.Event(claim, corev1.EventTypeNormal, g.event, g.message)
	}
	return err
}
