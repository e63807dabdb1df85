package host

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	builtInClassName = "berth"
	noProvisioner    = "kubernetes.io/no-provisioner"
)

func builtInClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		TypeMeta: metav1.TypeMeta{
			APIVersion: storagev1.SchemeGroupVersion.String(),
			Kind:       store.Classes.Kind,
		},
		ObjectMeta:           metav1.ObjectMeta{Name: builtInClassName},
		Provisioner:          volume.CSIDriver,
		ReclaimPolicy:        new(corev1.PersistentVolumeReclaimDelete),
		AllowVolumeExpansion: new(true),
		VolumeBindingMode:    new(storagev1.VolumeBindingImmediate),
	}
}

// classNamed returns a class, or nil for a name that is only a static class.
func classNamed(tx store.Tx, name string) (*storagev1.StorageClass, error) {
	class, err := orNil(store.Classes.Get(tx, "", name))
	if class == nil && err == nil && name == builtInClassName {
		class = builtInClass()
	}
	return class, err
}

// defaultClass names the newest class that is marked as the default, else the built-in one.
func defaultClass(tx store.Tx) (string, error) {
	classes, err := tx.ClassesWithDefaultMark()
	best := builtInClass()
	for _, class := range classes {
		marked, _ := volume.BoolOption(class.Annotations, objects.DefaultClassKey, false)
		if marked && !class.CreationTimestamp.Time.Before(best.CreationTimestamp.Time) {
			best = class
		}
	}
	return best.Name, err
}

func dynamicID(claim *corev1.PersistentVolumeClaim) volume.ID {
	return volume.IDFor("pvc-" + string(claim.UID))
}

// provision makes a new volume for a claim, and binds the two.
func (h *Host) provision(
	ctx context.Context,
	claim *corev1.PersistentVolumeClaim,
	class *storagev1.StorageClass,
) error {
	parameters := map[string]string{}
	maps.Copy(parameters, class.Parameters)
	if own, ok := claim.Annotations[objects.ClaimParametersKey]; ok {
		if err := json.Unmarshal([]byte(own), &parameters); err != nil {
			return fmt.Errorf("annotation %s: %w", objects.ClaimParametersKey, err)
		}
	}
	spec := objects.ForClaim(dynamicID(claim), claim, parameters, class.MountOptions)
	wipe := volume.WipeMethod(parameters[volume.ParamWipe])
	plan, err := h.Node.Inspect.PlanNewVolume(ctx, spec, wipe)
	if err != nil {
		return err
	}
	if err := policy.CheckWipe(wipe, plan); err != nil {
		return err
	}
	if err := h.Node.Inspect.CheckStray(spec); err != nil {
		return err
	}
	record, err := h.Node.Provision(ctx, node.BySpec(spec))
	if errors.Is(err, volume.ErrRefused) && record != nil && record.Provision == store.Undone {
		return join(err, h.Node.Forget(ctx, spec.ID, node.IfNotProvisioned))
	} else if err != nil {
		return err
	}
	pv := objects.PVForClaim(record.Spec, record.Facts, claim, class, objects.SecretOfClass(parameters, claim))
	if method := parameters[volume.ParamWipe]; method != "" {
		pv.Annotations[objects.WipeKey] = method
	}
	stamp(pv)
	h.noteReleasedPVs(claim)
	return h.editClaim(claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		if !same(now.Spec, claim.Spec) {
			return errors.New("it was changed while its volume was being made; apply it again")
		}
		return marry(tx, now, pv)
	})
}

// noteReleasedPVs tells the user where the data of an earlier claim of the same name is. The new volume
// exists by now, so a failure to find that out does not keep the claim from being bound.
func (h *Host) noteReleasedPVs(claim *corev1.PersistentVolumeClaim) {
	note := store.Claims.Subject(claim) + " gets a new, empty volume; "
	reserved, err := h.store.PVsReservedFor(claim.Namespace, claim.Name)
	if err != nil {
		h.to.Note(note + "cannot tell whether a PV keeps the data of an earlier claim of that name: " + err.Error())
	}
	for _, pv := range reserved {
		if pv.Status.Phase == corev1.VolumeReleased && !toReclaim(pv) {
			h.to.Note(note + store.PVs.Subject(pv) + " keeps the data of the last claim of that name")
		}
	}
}

// pvOf returns the PV that stands for a volume, or nil.
func pvOf(tx store.Tx, id volume.ID) (*corev1.PersistentVolume, error) {
	pvs, err := tx.PVsWithHandle(string(id))
	if err == nil && len(pvs) == 0 && id.MayBeDigest() {
		pvs, err = store.PVs.List(tx) // a digest does not say what it was made from
	}
	return firstWithID(pvs, id), err
}

// storedTwin returns the stored PV that stands for the same volume as pv, or nil. That may be pv's earlier self.
func storedTwin(tx store.Tx, pv *corev1.PersistentVolume, id volume.ID) (*corev1.PersistentVolume, error) {
	handle := pv.Name
	if pv.Spec.CSI != nil {
		handle = pv.Spec.CSI.VolumeHandle
	}
	if handle == string(id) {
		return pvOf(tx, id)
	}
	sameHandle, errHandle := tx.PVsWithHandle(handle)
	byDigest, errDigest := tx.PVsWithHandle(string(id))
	return firstWithID(append(sameHandle, byDigest...), id), cmp.Or(errHandle, errDigest)
}

func firstWithID(pvs []*corev1.PersistentVolume, id volume.ID) *corev1.PersistentVolume {
	for _, pv := range pvs {
		if source, _ := objects.FromPV(pv); source.ID == id {
			return pv
		}
	}
	return nil
}
