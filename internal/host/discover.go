package host

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// survey scans the discovery directories, and returns the discovered PVs too.
func (h *Host) survey(ctx context.Context) ([]disks.Disk, map[string]*corev1.PersistentVolume, error) {
	list, err := h.store.DiscoveredPVs()
	if err != nil {
		return nil, nil, err
	}
	pvs := map[string]*corev1.PersistentVolume{}
	for _, pv := range list {
		if pv.Annotations[objects.DiscoveredInKey] != "" {
			pvs[pv.Name] = pv
		}
	}
	originals, err := rootdir.Originals(h.cfg.Root)
	if err != nil {
		return nil, nil, err
	}
	taken := func(name string) bool { return pvs[name] != nil && pvs[name].Status.Phase != corev1.VolumeAvailable }
	found, err := h.disks.Scan(ctx, taken)
	for i, d := range found {
		if d.Unfit == "" && !taken(d.Name) && len(originals) > 0 { // or both roots would hand it out
			found[i].Unfit = originals[0].Refuse("it", "use it there").Error()
		} else if d.Unfit == "" && pvs[d.Name] == nil {
			if err := h.guard(d.Path, d.Name); err != nil {
				found[i].Unfit = err.Error()
			}
		}
	}
	return found, pvs, err
}

// Disks lists what the discovery directories hold.
func (h *Host) Disks(ctx context.Context) ([]disks.Disk, error) {
	found, _, err := h.survey(ctx)
	return found, err
}

// discover offers new disks, withdraws free ones that have gone or are no
// longer blank, and marks the health of those that are taken.
func (h *Host) discover(ctx context.Context) error {
	held, err := h.store.Lock(ctx, store.NodeLock, "discovery")
	if err != nil {
		return err
	}
	defer held.Release()
	if h.InCluster() {
		return nil // the disks are the cluster's
	}
	found, pvs, err := h.survey(ctx)
	if err != nil {
		return about("discovery", err)
	}
	var errs []error
	for name, pv := range pvs {
		d := disks.Disk{Unfit: "it is no longer in " + pv.Annotations[objects.DiscoveredInKey]}
		if i := slices.IndexFunc(found, func(d disks.Disk) bool { return d.Name == name }); i >= 0 {
			d = found[i]
		}
		withdrawn, err := h.review(ctx, pv, d)
		errs = append(errs, about(store.PVs.Subject(pv), err))
		if withdrawn {
			delete(pvs, name)
		}
	}
	for _, d := range found {
		if d.Unfit == "" && pvs[d.Name] == nil {
			errs = append(errs, about(d.Path, h.offer(ctx, d)))
		}
	}
	return join(errs...)
}

func (h *Host) offer(ctx context.Context, d disks.Disk) error {
	pv := d.PV(objects.OnlyOn(corev1.LabelHostname, h.cfg.Labels()[corev1.LabelHostname]))
	source, _ := objects.FromPV(pv)
	if taken, err := orNil(store.PVs.Get(h.store.Tx, "", pv.Name)); taken != nil || err != nil {
		return err
	}
	if err := h.Node.Forget(ctx, source.ID, node.IfNotProvisioned); err != nil {
		return err
	}
	if _, err := h.Node.Locate(ctx, node.BySpec(source.Spec)); err != nil {
		return err
	}
	d.Tidy()
	stamp(pv)
	pv.Status.Phase = corev1.VolumeAvailable
	return h.store.Update(func(tx store.Tx) error {
		if err := store.PVs.Put(tx, pv); err != nil {
			return err
		}
		return tx.AddEvent(store.Event{
			Subject: store.PVs.Subject(pv), Reason: "Discovered", Message: "found at " + d.Path,
		})
	})
}

// review compares a discovered PV with its disk as it is now.
func (h *Host) review(ctx context.Context, pv *corev1.PersistentVolume, d disks.Disk) (withdrawn bool, err error) {
	source, _ := objects.FromPV(pv)
	problem := d.Unfit
	if problem == "" && !h.Node.Inspect.Busy(source.ID) {
		if _, err := h.Node.Locate(ctx, node.BySpec(source.Spec)); err != nil {
			problem = err.Error()
		}
	}
	if pv.Status.Phase != corev1.VolumeAvailable {
		return false, h.markHealth(pv, problem)
	}
	if problem == "" {
		if d.Matches(pv) {
			d.Tidy()
			return false, nil
		}
		problem = "its place, class or size has changed"
	}
	err = h.store.Update(func(tx store.Tx) error {
		now, err := orNil(store.PVs.Get(tx, "", pv.Name))
		withdrawn = now != nil && now.Status.Phase == corev1.VolumeAvailable
		if !withdrawn {
			return err
		}
		if err := store.PVs.Delete(tx, now); err != nil {
			return err
		}
		return tx.AddEvent(store.Event{
			Subject: store.PVs.Subject(pv), Reason: "Withdrawn", Message: problem,
		})
	})
	if err != nil || !withdrawn {
		return false, err
	}
	return true, h.Node.Forget(ctx, source.ID, node.IfNotProvisioned)
}

func (h *Host) markHealth(pv *corev1.PersistentVolume, problem string) error {
	if pv.Annotations[objects.UnhealthyKey] == problem {
		return nil
	}
	return h.editPV(pv, func(tx store.Tx, now *corev1.PersistentVolume) error {
		delete(now.Annotations, objects.UnhealthyKey)
		if problem == "" {
			return tx.AddEvent(
				store.Event{Subject: store.PVs.Subject(pv), Reason: "Healthy", Message: "its disk is back"},
			)
		}
		metav1.SetMetaDataAnnotation(&now.ObjectMeta, objects.UnhealthyKey, problem)
		h.to.Note(store.PVs.Subject(pv) + " is unhealthy: " + problem)
		return tx.AddEvent(
			store.Event{Subject: store.PVs.Subject(pv), Warning: true, Reason: "Unhealthy", Message: problem},
		)
	})
}

// WipeDisk erases a discovered disk that was used and has no PV any more, so
// that it is offered again.
func (h *Host) WipeDisk(ctx context.Context, name string) error {
	return h.change(ctx, func() error {
		wipe := func(ctx context.Context, op *operation.Operation) error { return h.wipeDisk(ctx, op, name) }
		if err := h.Node.Operations.Run(ctx, operation.Wipe, volume.IDFor(name), wipe); err != nil {
			return err
		}
		h.to.Changed("disk/"+name, "wiped")
		return h.discover(ctx)
	})
}

func (h *Host) wipeDisk(ctx context.Context, op *operation.Operation, name string) error {
	if originals, err := rootdir.Originals(h.cfg.Root); err != nil {
		return err
	} else if len(originals) > 0 { // which may have handed it out again
		return originals[0].Refuse("disk "+name, "wipe it there")
	}
	found, pvs, err := h.survey(ctx)
	i := slices.IndexFunc(found, func(d disks.Disk) bool { return d.Name == name && d.Used })
	switch {
	case err != nil:
		return err
	case pvs[name] != nil, i >= 0 && h.disks.Bound(found[i].Path):
		return volume.Errorf(volume.ErrInUse, "disk %s has a PersistentVolume; delete its claim and the PV first", name)
	case i < 0:
		return volume.Errorf(
			volume.ErrNotFound,
			"%s is not on record as a drive that Berth has used, and no other is wiped; `berth get disks` says what keeps a disk back",
			name,
		)
	}
	if err := cmp.Or(h.guard(found[i].Path, name), disks.Unmounted(found[i].Path)); err != nil {
		return err
	}
	return h.wiper(name, found[i].From.Wipe, "`berth volume wipe` named it")(ctx, op, found[i].Path)
}
