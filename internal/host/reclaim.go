package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func toReclaim(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		(pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed)
}

// reclaim deletes or wipes the volume of a released PV, and then the PV. One
// that must not be wiped becomes Failed, and keeps its data.
func (h *Host) reclaim(ctx context.Context, known *corev1.PersistentVolume) (err error) {
	defer func() { err = about(store.PVs.Subject(known), err) }()
	held, err := h.store.Lock(ctx, store.PVLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	pv, err := orNil(store.PVs.Get(h.store.Tx, "", known.Name))
	if pv == nil || pv.UID != known.UID || !toReclaim(pv) {
		return err
	}
	if err = h.erase(ctx, pv); err == nil {
		if pv.Annotations[objects.DiscoveredInKey] != "" {
			return h.discover(ctx)
		}
		return nil
	}
	status := corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased, Reason: reasonFailed, Message: err.Error()}
	if errors.Is(err, volume.ErrRefused) && !errors.Is(err, volume.ErrInUse) {
		err = fmt.Errorf(
			"%w; the data stays, and `berth delete pv %s` forgets the PV; applying the PV tries again",
			err,
			pv.Name,
		)
		status.Phase, status.Message = corev1.VolumeFailed, err.Error()
	}
	return join(err, h.editPV(pv, func(tx store.Tx, now *corev1.PersistentVolume) error {
		now.Status = status
		return tx.AddEvent(
			store.Event{
				Subject: store.PVs.Subject(now),
				Warning: true,
				Reason:  "VolumeFailedDelete",
				Message: status.Message,
			},
		)
	}))
}

func (h *Host) editPV(known *corev1.PersistentVolume, edit func(store.Tx, *corev1.PersistentVolume) error) error {
	return h.store.Update(func(tx store.Tx) error {
		pv, err := orNil(store.PVs.Get(tx, "", known.Name))
		if pv == nil || pv.UID != known.UID {
			return err
		}
		if err := edit(tx, pv); err != nil {
			return err
		}
		return store.PVs.Put(tx, pv)
	})
}

func (h *Host) erase(ctx context.Context, pv *corev1.PersistentVolume) error {
	source, err := objects.FromPV(pv)
	if err != nil {
		return err
	}
	record, err := orNil(h.store.Volume(source.ID))
	if record == nil && err == nil && pv.Annotations[objects.DeletingKey] == string(pv.UID) {
		return store.PVs.Delete(h.store.Tx, pv) // all that was left to do
	} else if err == nil && (record == nil || !record.Deleting) { // the record may be of another source
		record, err = h.Node.Provision(ctx, node.BySpec(source.Spec))
	}
	if err != nil {
		return err
	}
	method, err := h.wipeMethod(pv)
	if err != nil {
		return err
	}
	const reason = "its PV is released, and has the reclaim policy Delete"
	switch removePV := func() error { return store.PVs.Delete(h.store.Tx, pv) }; {
	case record.Plan.Provision:
		opts := node.DeleteOptions{Reason: reason}
		if method.Overwrites() && record.Plan.OnNode {
			opts.Wipe = h.wiper(pv.Name, method, reason)
		}
		if !record.Plan.OnNode { // only its record says that Berth made it, and that goes first
			if err := h.editPV(pv, func(_ store.Tx, now *corev1.PersistentVolume) error {
				metav1.SetMetaDataAnnotation(&now.ObjectMeta, objects.DeletingKey, string(now.UID))
				return nil
			}); err != nil {
				return err
			}
		}
		if err := h.Node.Delete(ctx, node.ByID(source.ID), opts); err != nil {
			return err
		}
		return removePV()
	case record.Plan.OnNode:
		wipe := func(ctx context.Context, op *operation.Operation, path string) error {
			if err := cmp.Or(h.guard(path, pv.Name), disks.Unmounted(path)); err != nil {
				return volume.Untouched(err)
			}
			if err := h.wiper(pv.Name, method, reason)(ctx, op, path); err != nil {
				return err
			}
			// The PV goes before the record of its drive, or a repeat could wipe another.
			return removePV()
		}
		return h.Node.Delete(ctx, node.ByID(source.ID), node.DeleteOptions{Reason: reason, Wipe: wipe})
	}
	return volume.Errorf(
		volume.ErrRefused,
		"Berth did not make this %s volume, and never wipes one",
		objects.SourceNames(pv.Spec.PersistentVolumeSource)[0],
	)
}

// wipeMethod takes the PV's own method, else its class's.
func (h *Host) wipeMethod(pv *corev1.PersistentVolume) (volume.WipeMethod, error) {
	method := pv.Annotations[objects.WipeKey]
	class, err := classNamed(h.store.Tx, pv.Spec.StorageClassName)
	if method == "" && class != nil {
		method = class.Parameters[volume.ParamWipe]
	}
	return volume.WipeMethod(method), err
}

func (h *Host) wiper(pv string, method volume.WipeMethod, reason string) node.Wipe {
	return func(ctx context.Context, op *operation.Operation, path string) error {
		op.Observer = func(done, total int64) { h.to.Progress(store.Subject(store.PVs.Kind, "", pv), done, total) }
		return h.disks.Wipe(ctx, op, disks.Wipe{Path: path, PV: pv, Method: method, Reason: reason})
	}
}

// guard refuses a path that anything but the named PV has a stake in.
func (h *Host) guard(path, pvName string) error {
	others, err := h.pathsInUse(pvName)
	if err != nil {
		return err
	}
	return h.disks.Guard(path, others)
}

// pathsInUse returns where the data of the other local and hostPath PVs is.
func (h *Host) pathsInUse(except string) (map[string]string, error) {
	pvs, err := h.store.PVsWithPaths()
	paths := map[string]string{}
	for _, pv := range pvs {
		source, _ := objects.FromPV(pv)
		if pv.Name == except {
			continue
		}
		var facts volume.Facts
		if record, err := orNil(h.store.Volume(source.ID)); err != nil {
			return nil, err
		} else if record != nil {
			facts = record.Facts
		}
		paths[store.PVs.Subject(pv)] = disks.Whereabouts(source.Options["path"], volume.ParseDrive(facts.DriveID))
	}
	return paths, err
}
