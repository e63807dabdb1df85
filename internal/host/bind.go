package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// bind gives a claim an existing PV that fits or, failing that, a new one.
func (h *Host) bind(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	className := ptr.Deref(claim.Spec.StorageClassName, "")
	class, err := classNamed(h.store.Tx, className)
	if err != nil {
		return err
	}
	if class != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer &&
		claim.Spec.VolumeName == "" {
		if users, err := usersOf(h.store.Tx, claim); err != nil || len(users) == 0 {
			return cmp.Or(err, waitingf("its class %s binds only when a pod uses the claim", className))
		}
	}
	dynamic := class != nil && class.Provisioner == volume.CSIDriver && claim.Spec.VolumeName == ""
	// A volume that is half made is finished, or undone, before another is taken.
	if begun, err := orNil(h.store.Volume(dynamicID(claim))); begun != nil && dynamic {
		return h.provision(ctx, claim, class)
	} else if begun != nil {
		opts := node.DeleteOptions{Reason: "it is half made, and its claim now takes an existing PV"}
		if err := h.Node.Delete(ctx, node.ByID(begun.Spec.ID), opts); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	err = h.editClaim(claim, func(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
		pv, err := h.match(tx, claim)
		if err != nil {
			return err
		}
		return marry(tx, claim, pv)
	})
	switch {
	case !errors.Is(err, errWaiting) || claim.Spec.VolumeName != "":
		return err
	case dynamic && claim.Spec.Selector == nil:
		return h.provision(ctx, claim, class)
	case dynamic:
		return waitingf("%w; a claim with a selector gets no new volume", err)
	case class != nil && class.Provisioner != noProvisioner:
		return waitingf(
			"%w; its class's provisioner is %s, and Berth's is %s",
			err,
			class.Provisioner,
			volume.CSIDriver,
		)
	}
	if class == nil && className != "" {
		classes, unread := h.Classes()
		if unread != nil { // the claim still waits, and is tried again, without the hint
			return waitingf("%w; apply one, or name a StorageClass that exists (cannot list them: %w)", err, unread)
		}
		var names []string
		for _, other := range classes {
			names = append(names, other.Name)
		}
		return waitingf("%w; apply one, or name a StorageClass that exists: %s", err, strings.Join(names, ", "))
	}
	return waitingf("%w; apply one", err)
}

// match picks the PV that is reserved for the claim, else the smallest that fits.
func (h *Host) match(tx store.Tx, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	if name := claim.Spec.VolumeName; name != "" {
		pv, err := store.PVs.Get(tx, "", name)
		if errors.Is(err, volume.ErrNotFound) {
			return nil, waitingf("%w; apply it", err)
		} else if err == nil {
			if why := h.misfit(claim, pv); why != "" {
				return nil, waitingf("%s does not fit: %s", store.PVs.Subject(pv), why)
			}
		}
		return pv, err
	}
	for pv, err := range candidates(tx, claim, requestOf(claim)) {
		if err != nil {
			return nil, err
		}
		if why, err := h.whyNotGiven(tx, claim, pv); why == "" || err != nil {
			return pv, err
		}
	}
	return nil, h.explainNoMatch(tx, claim)
}

// candidates yields the Available PVs that a claim might get, the best first: those that are reserved for
// it, and then those of its class that have about minBytes or more.
func candidates(
	tx store.Tx,
	claim *corev1.PersistentVolumeClaim,
	minBytes int64,
) iter.Seq2[*corev1.PersistentVolume, error] {
	return func(yield func(*corev1.PersistentVolume, error) bool) {
		reserved, err := tx.PVsReservedFor(claim.Namespace, claim.Name)
		if err != nil {
			yield(nil, err)
			return
		}
		slices.SortStableFunc(reserved, func(a, b *corev1.PersistentVolume) int {
			return cmp.Or(
				cmp.Compare(len(a.Spec.AccessModes), len(b.Spec.AccessModes)),
				a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()),
			)
		})
		for _, pv := range reserved {
			if pv.Status.Phase == corev1.VolumeAvailable && !yield(pv, nil) {
				return
			}
		}
		for pv, err := range tx.AvailablePVs(ptr.Deref(claim.Spec.StorageClassName, ""), minBytes) {
			seen := err == nil && reservedFor(claim, pv)
			if !seen && !yield(pv, err) {
				return
			}
		}
	}
}

// whyNotGiven says why a claim that names no PV does not get this one, or returns "".
func (h *Host) whyNotGiven(
	tx store.Tx,
	claim *corev1.PersistentVolumeClaim,
	pv *corev1.PersistentVolume,
) (string, error) {
	if why := h.misfit(claim, pv); why != "" || reservedFor(claim, pv) {
		return why, nil
	}
	asking, err := tx.ClaimsNaming(pv.Name)
	if err != nil || len(asking) == 0 {
		return "", err
	}
	return "the claim " + asking[0].Name + " asks for it by name", nil
}

// explainNoMatch returns the wait of a claim that no PV fits, with what is wrong with the first few.
func (h *Host) explainNoMatch(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
	const shown = 3
	var misfits []string
	for pv, err := range candidates(tx, claim, 0) {
		if err != nil {
			return err
		}
		why, err := h.whyNotGiven(tx, claim, pv)
		if err != nil {
			return err
		}
		if misfits = append(misfits, pv.Name+": "+why); len(misfits) == shown {
			break
		}
	}
	class := ptr.Deref(claim.Spec.StorageClassName, "")
	if len(misfits) > 0 {
		return waitingf("no PersistentVolume of class %q fits (%s)", class, strings.Join(misfits, "; "))
	}
	return waitingf("no PersistentVolume of class %q is available", class)
}

func reservedFor(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name
}

// misfit says why a PV cannot serve a claim, or returns "".
func (h *Host) misfit(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) string {
	class := ptr.Deref(claim.Spec.StorageClassName, pv.Spec.StorageClassName)
	selector, _ := metav1.LabelSelectorAsSelector(claim.Spec.Selector) // the manifest has checked that
	chosen := reservedFor(claim, pv) || claim.Spec.VolumeName != ""
	switch {
	case pv.Status.Phase == corev1.VolumeBound:
		return "it is bound to the claim " + pv.Spec.ClaimRef.Name
	case pv.Status.Phase != corev1.VolumeAvailable:
		return fmt.Sprintf("it is %s, with the data of its last claim; %s", pv.Status.Phase, howToReuse(pv))
	case pv.Spec.ClaimRef != nil && !reservedFor(claim, pv):
		return "it is reserved for the claim " + pv.Spec.ClaimRef.Name
	case pv.Spec.StorageClassName != class && !reservedFor(claim, pv):
		return fmt.Sprintf("its class is %q, not %q", pv.Spec.StorageClassName, class)
	case *pv.Spec.VolumeMode != *claim.Spec.VolumeMode:
		return fmt.Sprintf("its volumeMode is %s", *pv.Spec.VolumeMode)
	case pv.Spec.Capacity.Storage().Value() < requestOf(claim):
		return fmt.Sprintf("it has only %s", pv.Spec.Capacity.Storage())
	case slices.ContainsFunc(claim.Spec.AccessModes, func(m corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Spec.AccessModes, m) }):
		return fmt.Sprintf("its access modes are %v", pv.Spec.AccessModes)
	case claim.Spec.Selector != nil && !chosen && !selector.Matches(labels.Set(pv.Labels)):
		return fmt.Sprintf("its labels do not match %s", selector)
	}
	if err := objects.CheckAffinity(pv, h.cfg.NodeName, h.cfg.Labels()); err != nil {
		return err.Error()
	}
	return ""
}

// marry binds a claim and a PV. The caller stores the claim.
func marry(tx store.Tx, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	pv.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion: "v1",
		Kind:       store.Claims.Kind,
		Namespace:  claim.Namespace,
		Name:       claim.Name,
		UID:        claim.UID,
	}
	pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}
	claim.Spec.VolumeName, claim.Spec.StorageClassName = pv.Name, cmp.Or(
		claim.Spec.StorageClassName,
		&pv.Spec.StorageClassName,
	)
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity,
		AllocatedResources: storage(min(requestOf(claim), pv.Spec.Capacity.Storage().Value())),
	}
	if err := store.PVs.Put(tx, pv); err != nil {
		return err
	}
	return tx.AddEvent(store.Event{
		Subject: store.Claims.Subject(claim), Reason: "Bound", Message: "bound to " + pv.Name,
	})
}
