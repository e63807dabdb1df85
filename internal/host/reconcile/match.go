package reconcile

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A matcher looks for an existing PV for one claim.
type matcher struct {
	tx      store.Tx
	claim   *corev1.PersistentVolumeClaim
	machine policy.Machine
}

// match picks the PV that the claim names, or else one that is reserved for it, or else the smallest that fits. If
// there is none, it returns a host.ErrWaiting that says why.
func (m matcher) match() (*corev1.PersistentVolume, error) {
	if m.claim.Spec.VolumeName != "" {
		return m.matchByName()
	}
	for pv, err := range m.candidates(objects.Request(m.claim)) {
		if err != nil {
			return nil, err
		}
		if why, err := m.whyNotGiven(pv); why == "" || err != nil {
			return pv, err
		}
	}
	return nil, m.explainNoMatch()
}

func (m matcher) matchByName() (*corev1.PersistentVolume, error) {
	pv, err := store.PVs.Get(m.tx, "", m.claim.Spec.VolumeName)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, host.Waitingf("%w; apply it", err)
	} else if err != nil {
		return nil, err
	}
	if why := policy.WhyNotBindable(m.claim, pv, m.machine); why != "" {
		return nil, host.Waitingf("%s does not fit: %s", store.PVs.Subject(pv), why)
	}
	return pv, nil
}

// candidates yields the Available PVs that a claim might get, the best first: those that are reserved for
// it, and then those of its class that have about minBytes or more.
func (m matcher) candidates(minBytes int64) iter.Seq2[*corev1.PersistentVolume, error] {
	return func(yield func(*corev1.PersistentVolume, error) bool) {
		reserved, err := m.tx.PVsReservedFor(m.claim.Namespace, m.claim.Name)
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
		for pv, err := range m.tx.AvailablePVs(ptr.Deref(m.claim.Spec.StorageClassName, ""), minBytes) {
			seen := err == nil && policy.ReservedFor(m.claim, pv)
			if !seen && !yield(pv, err) {
				return
			}
		}
	}
}

// whyNotGiven says why a claim that names no PV does not get this one, or returns "".
func (m matcher) whyNotGiven(pv *corev1.PersistentVolume) (string, error) {
	if why := policy.WhyNotBindable(m.claim, pv, m.machine); why != "" || policy.ReservedFor(m.claim, pv) {
		return why, nil
	}
	asking, err := m.tx.ClaimsNaming(pv.Name)
	if err != nil || len(asking) == 0 {
		return "", err
	}
	return "the claim " + asking[0].Name + " asks for it by name", nil
}

// explainNoMatch returns the wait of a claim that no PV fits, with what is wrong with the first few.
func (m matcher) explainNoMatch() error {
	const shown = 3
	var reasons []string
	for pv, err := range m.candidates(0) {
		if err != nil {
			return err
		}
		why, err := m.whyNotGiven(pv)
		if err != nil {
			return err
		}
		if reasons = append(reasons, pv.Name+": "+why); len(reasons) == shown {
			break
		}
	}
	class := ptr.Deref(m.claim.Spec.StorageClassName, "")
	if len(reasons) > 0 {
		return host.Waitingf("no PersistentVolume of class %q fits (%s)", class, strings.Join(reasons, "; "))
	}
	return host.Waitingf("no PersistentVolume of class %q is available", class)
}
