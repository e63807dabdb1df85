package reconcile

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/store"
)

// Disks lists what the discovery directories hold, and why any of it is not offered.
func Disks(ctx context.Context, h *host.Host) ([]disks.Disk, error) {
	found, _, err := scan(ctx, h)
	return found, err
}

// scan reads the discovery directories. It returns the discovered PVs too, by name.
func scan(ctx context.Context, h *host.Host) ([]disks.Disk, map[string]*corev1.PersistentVolume, error) {
	list, err := h.Store.DiscoveredPVs()
	if err != nil {
		return nil, nil, err
	}
	pvs := map[string]*corev1.PersistentVolume{}
	for _, pv := range list {
		if policy.OneMachine.Discovered(pv) {
			pvs[pv.Name] = pv
		}
	}
	originals, err := rootdir.Originals(h.Config.Root)
	if err != nil {
		return nil, nil, err
	}
	taken := func(name string) bool { return pvs[name] != nil && pvs[name].Status.Phase != corev1.VolumeAvailable }
	found, err := h.Disks.Scan(ctx, taken)
	for i, d := range found {
		switch {
		case d.Unfit != "" || taken(d.Name):
		case len(originals) > 0: // This root is a copy, and both it and its original would hand the disk out.
			found[i].Unfit = originals[0].Refuse("it", "use it there").Error()
		case pvs[d.Name] == nil:
			if err := CheckWipeable(h, d.Path, d.Name); err != nil {
				found[i].Unfit = err.Error()
			}
		}
	}
	return found, pvs, err
}

// Discover offers new disks, withdraws free ones that have gone or are no longer blank, and marks the health of those
// that are taken. It does nothing on a cluster's node, whose disks are the cluster's.
func Discover(ctx context.Context, h *host.Host) error {
	held, err := h.Store.Lock(ctx, store.NodeLock, DiscoveryLock)
	if err != nil {
		return err
	}
	defer held.Release()
	if h.Store.InCluster() {
		return nil
	}
	found, pvs, err := scan(ctx, h)
	if err != nil {
		return host.About("discovery", err)
	}
	var errs []error
	for name, pv := range pvs {
		withdrawn, err := reviewDisk(ctx, h, pv, policy.DiskOf(pv, found))
		errs = append(errs, host.About(store.PVs.Subject(pv), err))
		if withdrawn {
			delete(pvs, name)
		}
	}
	for _, d := range policy.DisksToOffer(found, func(name string) bool { return pvs[name] != nil }) {
		errs = append(errs, host.About(d.Path, offerDisk(ctx, h, d)))
	}
	return host.Join(errs...)
}

// DiscoveryLock names the lock, in the scope store.NodeLock, that [Discover] holds.
const DiscoveryLock = "discovery"

func offerDisk(ctx context.Context, h *host.Host, d disks.Disk) error {
	pv := policy.OfferDisk(d, objects.OnlyOn(corev1.LabelHostname, h.Config.Labels()[corev1.LabelHostname]))
	source, _ := objects.FromPV(pv) // A local PV always translates.
	if taken, err := store.OrNil(store.PVs.Get(h.Store.Tx, "", pv.Name)); taken != nil || err != nil {
		return err
	}
	// The new PV is tied to the disk as it is now, whatever an earlier PV of this name was tied to.
	if err := h.Node.Forget(ctx, source.ID, node.IfNotProvisioned); err != nil {
		return err
	}
	if _, err := h.Node.Locate(ctx, node.BySpec(source.Spec)); err != nil {
		return err
	}
	d.RemoveLostFound()
	host.GiveIdentity(pv)
	pv.Status.Phase = corev1.VolumeAvailable
	slog.Info("creating a PV", "pv", pv.Name, "reason", "its disk was found empty at "+d.Path)
	return h.Store.Update(func(tx store.Tx) error {
		if err := store.PVs.Put(tx, pv); err != nil {
			return err
		}
		subject := store.PVs.Subject(pv)
		return tx.AddEvent(store.Event{Subject: subject, Reason: "Discovered", Message: "found at " + d.Path})
	})
}

// reviewDisk compares a discovered PV with its disk as it is now.
func reviewDisk(
	ctx context.Context,
	h *host.Host,
	pv *corev1.PersistentVolume,
	d disks.Disk,
) (withdrawn bool, err error) {
	source, _ := objects.FromPV(pv) // A local PV always translates.
	if d.Unfit == "" && !h.Node.Inspect.Busy(source.ID) {
		if _, err := h.Node.Locate(ctx, node.BySpec(source.Spec)); err != nil {
			d.Unfit = err.Error()
		}
	}
	switch action, problem := policy.OneMachine.ReviewDisk(pv, d); action {
	case policy.MarkHealth:
		return false, markHealth(h, pv, problem)
	case policy.WithdrawPV:
		if withdrawn, err = withdrawPV(h, pv, problem); err != nil || !withdrawn {
			return false, err
		}
		return true, h.Node.Forget(ctx, source.ID, node.IfNotProvisioned)
	default:
		d.RemoveLostFound()
		return false, nil
	}
}

// withdrawPV deletes a PV, unless a claim has taken it meanwhile.
func withdrawPV(h *host.Host, pv *corev1.PersistentVolume, reason string) (withdrawn bool, err error) {
	err = h.Store.Update(func(tx store.Tx) error {
		now, err := store.OrNil(store.PVs.Get(tx, "", pv.Name))
		if withdrawn = now != nil && now.Status.Phase == corev1.VolumeAvailable; !withdrawn {
			return err
		}
		slog.Info("deleting a PV that no claim has", "pv", pv.Name, "reason", reason)
		if err := store.PVs.Delete(tx, now); err != nil {
			return err
		}
		return tx.AddEvent(store.Event{Subject: store.PVs.Subject(pv), Reason: "Withdrawn", Message: reason})
	})
	return withdrawn, err
}

func markHealth(h *host.Host, pv *corev1.PersistentVolume, problem string) error {
	if pv.Annotations[objects.UnhealthyKey] == problem {
		return nil
	}
	subject := store.PVs.Subject(pv)
	return host.Edit(h, store.PVs, pv, func(tx store.Tx, now *corev1.PersistentVolume) error {
		objects.SetHealth(now, problem)
		if problem == "" {
			return tx.AddEvent(store.Event{Subject: subject, Reason: "Healthy", Message: "its disk is back"})
		}
		h.Report.Note(subject + " is unhealthy: " + problem)
		return tx.AddEvent(store.Event{Subject: subject, Warning: true, Reason: "Unhealthy", Message: problem})
	})
}
