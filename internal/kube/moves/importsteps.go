package moves

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file takes an import through its steps. The old directory is only ever read, and its PV is retained.
//
//   - Copy: the agent copies. The new PV and the new claim are then stored in the record. The old claim is deleted, but
//     Berth's finalizer holds it. So no pod can get it any more, and nobody can make an empty one under its name.
//   - Seal: the agent copies again if anything has changed.
//   - Switch: the new PV is created, the old claim is let go, and the new one is created.
//   - Undo: the agent deletes its volume. If the old claim has been deleted, it is made again for the old PV.

// An importer is an import, with the objects as the API server has them. Each of those may be nil.
type importer struct {
	*transfer
	volume berthv1.TransferVolume
	oldPV  *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
}

// A waitError says what an import waits for.
type waitError struct{ error }

func (t *transfer) syncImport(ctx context.Context) (err error) {
	x := &importer{transfer: t, volume: t.Volumes[0]}
	if x.oldPV, err = api.Fetch(ctx, t.c.client.Core.PersistentVolumes(), x.volume.PV); err != nil {
		return err
	}
	if x.claim, err = api.Fetch(ctx, x.claims(), t.claimOf(x.volume)); err != nil {
		return err
	}
	// Each step writes to other objects, so it must be the present one.
	if current, err := api.IsCurrent(ctx, t.c.client.Assignments, t.record); !current {
		return err
	}
	waits := x.step(ctx)
	if _, isWait := errors.AsType[waitError](waits); !isWait {
		err = waits
	}
	if t.move == nil || isRetried(err) {
		return err
	}
	d := display{also: t.describe}
	d.phase, d.message = x.activity()
	if waits != nil {
		d.message, d.isWaiting = waits.Error(), true
	} else if trouble := t.trouble(); trouble != "" {
		d.message, d.isWaiting = trouble, true
	}
	return errors.Join(err, t.c.display(ctx, t.move, d))
}

func (x *importer) claims() api.Patcher[*corev1.PersistentVolumeClaim] {
	return x.c.client.Core.PersistentVolumeClaims(x.For.Namespace)
}

func (x *importer) activity() (berthv1.MovePhase, string) {
	switch x.Step {
	case berthv1.StepCopy:
		return berthv1.MoveCopying, "node " + x.Target + " copies " + x.volume.Path + " into a new volume"
	case berthv1.StepSeal:
		return berthv1.MoveStopping, "the old claim is being deleted, and the copy is checked once more"
	case berthv1.StepUndo:
		return berthv1.MoveCancelling, "the claim keeps its old volume, and the copy is erased"
	default:
		return berthv1.MoveSwitching, "the claim is being made anew"
	}
}

// hasOldClaim reports whether the claim that is being imported still exists.
func (x *importer) hasOldClaim() bool {
	return x.claim != nil && x.oldPV != nil && x.oldPV.UID == x.volume.PVUID && isBoundTo(x.oldPV, x.claim)
}

// holdsClaim reports whether the claim has been deleted, and Berth's finalizer keeps it from going.
func (x *importer) holdsClaim() bool {
	return x.claim != nil && x.claim.DeletionTimestamp != nil && slices.Contains(x.claim.Finalizers, api.Finalizer)
}

func (x *importer) step(ctx context.Context) error {
	isWanted, isDone := x.move != nil && x.move.DeletionTimestamp == nil, x.record.Status.Transfer.Reached == x.Epoch
	hasBegunSwap := x.volume.NewClaim != ""
	switch {
	case x.Step == berthv1.StepSwitch:
		return x.swap(ctx)
	case x.Step == berthv1.StepUndo:
		return x.undo(ctx, isDone)
	case !isWanted:
		return x.giveUp(ctx)
	case !hasBegunSwap && (!x.hasOldClaim() || x.claim.DeletionTimestamp != nil):
		return x.end(ctx, berthv1.MoveFailed, "the claim has been deleted")
	case x.record.Outcome() == berthv1.Failed && x.record.Status.Transfer.Refused:
		return x.end(ctx, berthv1.MoveFailed,
			"on node "+x.Target+", "+x.record.Status.Message+"; the claim keeps its old volume")
	case !isDone:
		return nil
	case x.Step == berthv1.StepSeal:
		return x.advance(ctx, berthv1.StepSwitch, nil)
	case !hasBegunSwap:
		return x.storeSuccessors(ctx)
	}
	return x.closeOldClaim(ctx)
}

func (x *importer) storeSuccessors(ctx context.Context) error {
	o, err := x.c.orderFor(x.move, x.claim)
	if err == nil {
		err = errors.Join(x.c.checkStopped(ctx, x.claim), x.c.checkMayReplace(ctx, x.claim, o.Claim))
	}
	if err != nil {
		return waitError{err}
	}
	pv := o.PV(api.SpecFromV1(x.volume.VolumeSpec), volume.DriverState{Capacity: x.record.Status.Transfer.Capacity})
	pv.Annotations[objects.ContentKey], pv.Spec.ClaimRef = string(volume.ContentUsed), objects.ClaimRef(o.Claim)
	api.PlaceOn(pv, x.Target)
	o.Claim.Spec.Resources.Requests = objects.Storage(x.volume.Size) // The old claim's may have been raised since.
	return x.change(ctx, &x.record, func(record *berthv1.Transfer) {
		record.Volumes[0].NewPV, record.Volumes[0].NewClaim = encode(pv), encode(o.Claim)
	})
}

// closeOldClaim takes the next step towards an old claim that only Berth's finalizer holds.
func (x *importer) closeOldClaim(ctx context.Context) (err error) {
	switch {
	case !x.hasOldClaim():
		return x.end(ctx, berthv1.MoveFailed, "the claim has been deleted")
	case x.oldPV.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
		_, err = api.Patch(ctx, x.c.client.Core.PersistentVolumes(), x.oldPV, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
	case !slices.Contains(x.claim.Finalizers, api.Finalizer) && x.claim.DeletionTimestamp != nil:
		return x.end(ctx, berthv1.MoveFailed, "the claim has been deleted")
	case !slices.Contains(x.claim.Finalizers, api.Finalizer):
		_, err = api.Patch(ctx, x.claims(), x.claim, func(claim *corev1.PersistentVolumeClaim) {
			api.SetFinalizer(claim, api.Finalizer, true)
		})
	case x.claim.DeletionTimestamp == nil:
		slog.Info("deleting a claim", "claim", x.volume.Claim, "reason", "it is being imported, and its PV is retained")
		err = x.claims().Delete(ctx, x.claim.Name, api.IfUnchanged(x.claim))
	case len(x.claim.Finalizers) > 1:
		x.c.queue.AddAfter(x.For.UID, time.Second)
		return x.awaitOldClaim(ctx)
	default:
		return x.advance(ctx, berthv1.StepSeal, nil)
	}
	x.c.queue.Add(x.For.UID)
	return err
}

// awaitOldClaim says what holds a claim that has been deleted, unless Kubernetes is just about to let it go.
func (x *importer) awaitOldClaim(ctx context.Context) error {
	if err := x.c.checkStopped(ctx, x.claim); err != nil {
		return waitError{err}
	}
	others := slices.DeleteFunc(slices.Clone(x.claim.Finalizers), func(f string) bool {
		return f == api.Finalizer || f == "kubernetes.io/pvc-protection"
	})
	if len(others) > 0 {
		return waitError{fmt.Errorf("the old claim is held by the finalizer %s", strings.Join(others, ", "))}
	}
	return nil
}

// giveUp takes the import to the step Undo. If the old claim has been deleted for it, that is stored to be made again.
func (x *importer) giveUp(ctx context.Context) error {
	return x.advance(ctx, berthv1.StepUndo, func(record *berthv1.Transfer) {
		v := &record.Volumes[0]
		v.NewPV, v.NewClaim = "", ""
		if x.hasOldClaim() && x.holdsClaim() {
			v.NewClaim = encode(successorOf(x.claim, x.volume.PV))
		}
	})
}

func (x *importer) undo(ctx context.Context, isErased bool) error {
	if x.volume.NewClaim != "" {
		if made, err := x.replaceClaim(ctx); !made {
			return err
		}
		if err := x.offerOldPV(ctx); err != nil {
			return err
		}
	} else if x.hasOldClaim() {
		if err := x.letGo(ctx); err != nil {
			return err
		}
	}
	if !isErased && x.c.Nodes.Get(x.Target) != nil {
		return nil
	}
	return api.Remove(ctx, x.c.client.Assignments, x.record)
}

// offerOldPV has the old PV bound to the claim that has been made again.
func (x *importer) offerOldPV(ctx context.Context) error {
	if x.oldPV == nil || x.oldPV.UID != x.volume.PVUID {
		return nil
	}
	_, err := api.Patch(ctx, x.c.client.Core.PersistentVolumes(), x.oldPV, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == x.claim.Namespace && ref.Name == x.claim.Name {
			ref.UID, ref.ResourceVersion = x.claim.UID, ""
		}
	})
	return err
}

func (x *importer) swap(ctx context.Context) error {
	pv, err := decode[corev1.PersistentVolume](x.volume.NewPV)
	if err != nil {
		return err
	}
	_, err = x.c.client.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if api.IgnoreExists(err) != nil {
		return err
	}
	if made, err := x.replaceClaim(ctx); !made || x.claim.Status.Phase == corev1.ClaimPending {
		return err
	}
	if x.move != nil {
		message := fmt.Sprintf(
			"claim %s is of class %s now; its old data stays in %s on node %s, and PersistentVolume %s is retained",
			x.claim.Name,
			x.volume.Class,
			x.volume.Path,
			x.Target,
			x.volume.PV,
		)
		if x.oldPV != nil && isForManyNodes(x.oldPV.Spec.AccessModes) {
			message += "; the new claim is ReadWriteOnce, which all pods of its node can share"
		}
		if err := x.end(ctx, berthv1.MoveSucceeded, message); err != nil {
			return err
		}
	}
	return api.Remove(ctx, x.c.client.Assignments, x.record)
}

func (x *importer) letGo(ctx context.Context) error {
	_, err := api.Patch(ctx, x.claims(), x.claim, func(claim *corev1.PersistentVolumeClaim) {
		api.SetFinalizer(claim, api.Finalizer, false)
	})
	return api.IgnoreNotFound(err)
}

// replaceClaim lets the old claim go, and creates the one in the record. It reports whether that exists.
func (x *importer) replaceClaim(ctx context.Context) (made bool, err error) {
	successor, err := decode[corev1.PersistentVolumeClaim](x.volume.NewClaim)
	if err != nil {
		return false, err
	}
	switch {
	case x.holdsClaim() && len(x.claim.Finalizers) > 1:
		return false, x.awaitOldClaim(ctx)
	case x.holdsClaim():
		if err := x.letGo(ctx); err != nil {
			return false, err
		}
	case x.claim != nil && x.claim.Spec.VolumeName == successor.Spec.VolumeName:
		return true, nil
	case x.claim != nil:
		return false, waitError{fmt.Errorf("somebody has made another claim %s, which does not have its data; delete "+
			"that one, and the right one is made for PersistentVolume %s", x.claim.Name, successor.Spec.VolumeName)}
	}
	x.claim, err = x.c.client.Core.PersistentVolumeClaims(x.For.Namespace).
		Create(ctx, successor, metav1.CreateOptions{})
	return err == nil, err
}
