package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// noProvisioner is the provisioner of a class that only groups hand-written PVs.
const noProvisioner = "kubernetes.io/no-provisioner"

// bindOrProvision gives a claim an existing PV that fits or, failing that, a new one.
func bindOrProvision(ctx context.Context, h *host.Host, claim *corev1.PersistentVolumeClaim) error {
	class, err := host.ClassNamed(h.Store.Tx, ptr.Deref(claim.Spec.StorageClassName, ""))
	if err != nil {
		return err
	}
	namesPV, mayProvision := claim.Spec.VolumeName != "", policy.MayProvision(claim, class)
	if class != nil && class.WaitsForPod && !namesPV {
		if users, err := host.UsersOf(h.Store.Tx, claim); err != nil {
			return err
		} else if len(users) == 0 {
			return host.Waitingf("its class %s binds only when a pod uses the claim", class.Name)
		}
	}
	// A volume that is half made is finished, or undone, before the claim takes another.
	switch begun, err := store.OrNil(h.Store.Volume(policy.NewVolumeID(claim))); {
	case err != nil:
		return err
	case begun != nil && mayProvision:
		return provision(ctx, h, claim, class)
	case begun != nil:
		opts := node.DeleteOptions{Reason: "it is half made, and its claim now takes an existing PV"}
		if err := h.Node.Delete(ctx, node.ByID(begun.Spec.ID), opts); err != nil {
			return err
		}
	}
	if copies, err := needsCopy(h, claim); err != nil {
		return err
	} else if copies && mayProvision {
		return provision(ctx, h, claim, class)
	} else if copies {
		return errors.New("only a class whose provisioner is " + volume.CSIDriver + " can fill it from its source")
	}
	if setting := policy.SettingThatNeedsNewVolume(claim); setting != "" && mayProvision {
		return provision(ctx, h, claim, class)
	} else if setting != "" && !namesPV {
		return volume.Errorf(volume.ErrInvalid, "%s needs a new image in a pool, and its class makes none", setting)
	}
	err = host.Edit(h, store.Claims, claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		pv, err := matcher{tx, now, policy.Machine{Name: h.Config.NodeName, Labels: h.Config.Labels()}}.match()
		if err != nil {
			return err
		}
		return bindClaim(tx, now, pv)
	})
	switch {
	case !errors.Is(err, host.ErrWaiting) || namesPV:
		return err
	case mayProvision && policy.OneMachine.CheckSelector(claim) == nil:
		return provision(ctx, h, claim, class)
	}
	return host.Waitingf("%w; %w", err, whyNoNewVolume(h, claim, class))
}

// needsCopy reports whether a claim must get a new volume with its source's contents. Any PV that happened to fit would
// not have them. A PV that the user has tied to this claim is taken to have them already.
func needsCopy(h *host.Host, claim *corev1.PersistentVolumeClaim) (bool, error) {
	if claim.Spec.DataSource == nil || claim.Spec.VolumeName != "" {
		return false, nil
	}
	reserved, err := h.Store.PVsReservedFor(claim.Namespace, claim.Name)
	machine := policy.Machine{Name: h.Config.NodeName, Labels: h.Config.Labels()}
	isFree := func(pv *corev1.PersistentVolume) bool { return policy.WhyNotBindable(claim, pv, machine) == "" }
	return !slices.ContainsFunc(reserved, isFree), err
}

// whyNoNewVolume says why a claim that no PV fits does not get a new one, or what the user can do.
func whyNoNewVolume(h *host.Host, claim *corev1.PersistentVolumeClaim, class *policy.Class) error {
	switch {
	case policy.MayProvision(claim, class):
		return policy.OneMachine.CheckSelector(claim)
	case class != nil && class.Object.Provisioner != noProvisioner:
		return fmt.Errorf("its class's provisioner is %s, and Berth's is %s",
			class.Object.Provisioner, volume.CSIDriver)
	case class != nil || ptr.Deref(claim.Spec.StorageClassName, "") == "":
		return errors.New("apply one")
	}
	classes, err := host.AllClasses(h.Store.Tx)
	if err != nil { // The claim still waits, and is tried again.
		return fmt.Errorf("apply one, or name a StorageClass that exists (cannot list them: %w)", err)
	}
	var names []string
	for _, other := range classes {
		names = append(names, other.Name)
	}
	return errors.New("apply one, or name a StorageClass that exists: " + strings.Join(names, ", "))
}

// bindClaim binds a claim and a PV, and stores the PV. The caller stores the claim.
func bindClaim(tx store.Tx, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	pv.Spec.ClaimRef = objects.ClaimRef(claim)
	pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}
	claim.Spec.VolumeName = pv.Name
	claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, &pv.Spec.StorageClassName)
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity,
		AllocatedResources: objects.Storage(min(objects.Request(claim), pv.Spec.Capacity.Storage().Value())),
	}
	if err := store.PVs.Put(tx, pv); err != nil {
		return err
	}
	subject := store.Claims.Subject(claim)
	return tx.AddEvent(store.Event{Subject: subject, Reason: "Bound", Message: "bound to " + pv.Name})
}
