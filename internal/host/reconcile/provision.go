package reconcile

import (
	"context"
	"errors"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// provision makes a new volume for a claim, and binds the two.
func provision(ctx context.Context, h *host.Host, claim *corev1.PersistentVolumeClaim, class *policy.Class) error {
	order, err := policy.OneMachine.OrderForClaim(claim, class)
	if err != nil {
		return err
	}
	if err := setSource(h, order); err != nil {
		return err
	}
	if err := checkOrder(ctx, h, order); err != nil {
		return err
	}
	if !order.HasSource {
		if err := order.CheckHasKey(); err != nil {
			return err
		}
	}
	if name := host.GivenName(claim); name != claim.Name {
		order.Spec.GivenName = name
	}
	slog.Info("provisioning a volume", "volume", order.Spec.ID, "reason", "no PV fits the claim "+order.Spec.Claim)
	record, err := h.Node.Provision(ctx, node.BySpec(order.Spec))
	nothingWasMade := errors.Is(err, volume.ErrRefused) && record != nil && record.Provision == store.NotDone
	if nothingWasMade {
		return host.Join(err, h.Node.Forget(ctx, order.Spec.ID, node.IfNotProvisioned))
	} else if err != nil {
		return err
	}
	pv := order.PV(record.Spec, record.DriverState)
	host.GiveIdentity(pv)
	if !order.HasSource {
		noteReleasedPVs(h, claim)
	}
	noteAutoGrowth(h, order)
	return host.Edit(h, store.Claims, claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		if !equality.Semantic.DeepEqual(now.Spec, claim.Spec) {
			return errors.New("it was changed while its volume was being made; apply it again")
		}
		return bindClaim(tx, now, pv)
	})
}

// checkOrder gathers the evidence on which policy accepts or refuses a new volume.
func checkOrder(ctx context.Context, h *host.Host, order *policy.Order) error {
	plan, err := h.Node.Inspect.PlanNewVolume(ctx, order.Spec, order.Class.Wipe)
	if err != nil {
		return err
	}
	if setting := policy.SettingThatNeedsNewVolume(order.Claim); setting != "" && !plan.InPool() {
		return volume.Errorf(volume.ErrInvalid, "%s needs an image in a pool, and this volume would have the driver "+
			"%s; if it is an option of that driver, write option.%[1]s", setting, plan.Driver)
	}
	if err := policy.CheckWipe(order.Class.Wipe, plan); err != nil {
		return err
	}
	if _, err := policy.OneMachine.CheckOrder(order, plan.OnNode); err != nil {
		return err
	}
	strays, err := h.Node.Inspect.StraysBeside(order.Spec)
	if err != nil {
		return err
	}
	var orphans []policy.Orphan
	for _, stray := range strays {
		orphans = append(orphans, policy.Orphan{ID: stray.Spec.ID, Claim: stray.Spec.Claim})
	}
	return policy.OneMachine.CheckOrphans(order.Spec, orphans)
}

// noteReleasedPVs tells the user where the data of an earlier claim of the same name is. The new volume exists by now,
// so a failure to find that out does not keep the claim from being bound.
func noteReleasedPVs(h *host.Host, claim *corev1.PersistentVolumeClaim) {
	note := store.Claims.Subject(claim) + " gets a new, empty volume; "
	reserved, err := h.Store.PVsReservedFor(claim.Namespace, claim.Name)
	if err != nil {
		h.Report.Note(note + "cannot tell whether a PV keeps the data of an earlier claim of that name: " + err.Error())
	}
	for _, pv := range reserved {
		if pv.Status.Phase == corev1.VolumeReleased && !policy.OneMachine.MustReclaim(pv) {
			h.Report.Note(note + store.PVs.Subject(pv) + " keeps the data of the last claim of that name")
		}
	}
}
