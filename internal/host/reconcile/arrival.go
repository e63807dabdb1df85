package reconcile

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// PlanArrival returns the request for the volume of a claim that is not stored yet. The claim is stored, and bound,
// only in the transaction in which that volume becomes whole. So the name never stands for half a volume.
func PlanArrival(ctx context.Context, h *host.Host, claim *corev1.PersistentVolumeClaim) (a node.Arrival, err error) {
	host.GiveIdentity(claim)
	if err := host.SetDefaultClass(h.Store.Tx, claim); err != nil {
		return a, err
	}
	class, err := host.ClassNamed(h.Store.Tx, *claim.Spec.StorageClassName)
	if err != nil {
		return a, err
	} else if !policy.MayProvision(claim, class) {
		return a, volume.Errorf(volume.ErrInvalid, "there is no class %q that makes volumes; name one with --class",
			*claim.Spec.StorageClassName)
	}
	order, err := policy.OneMachine.OrderForClaim(claim, class)
	if err != nil {
		return a, err
	} else if !h.Node.Drivers.UsesPool(order.Spec) {
		return a, volume.Errorf(volume.ErrInvalid, "only a volume in a pool can be filled in this way, and this one "+
			"would have the driver %s; name another class with --class", order.Spec.Driver)
	}
	if err := checkOrder(ctx, h, order); err != nil {
		return a, err
	}
	if name := host.GivenName(claim); name != claim.Name {
		order.Spec.GivenName = name
	}
	return node.Arrival{Spec: order.Spec, Commit: func(tx store.Tx, v *store.Volume) error {
		if other, err := store.OrNil(store.Claims.Get(tx, claim.Namespace, claim.Name)); err != nil {
			return err
		} else if other != nil {
			return volume.Errorf(volume.ErrConflict, "another volume has been given this name meanwhile")
		}
		pv := order.PV(v.Spec, v.DriverState)
		host.GiveIdentity(pv)
		if err := bindClaim(tx, claim, pv); err != nil {
			return err
		}
		return store.Claims.Put(tx, claim)
	}}, nil
}
