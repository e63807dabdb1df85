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

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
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
	classes, err := store.Classes.Mentioning(tx, objects.DefaultClassKey)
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
	if err := h.Node.Inspect.CheckClass(ctx, spec, volume.WipeMethod(parameters[volume.ParamWipe])); err != nil {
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
	pv := objects.NewPV(record.Spec, record.Facts, claim, class, objects.SecretOfClass(parameters, claim))
	if method := parameters[volume.ParamWipe]; method != "" {
		pv.Annotations[disks.Method] = method
	}
	stamp(pv)
	released, _ := store.PVs.Mentioning(h.store.Tx, `"phase":"Released"`) // only for the note
	for _, old := range released {
		if reservedFor(claim, old) && !toReclaim(old) {
			h.to.Note(
				fmt.Sprintf(
					"%s gets a new, empty volume; %s keeps the data of the last claim of that name",
					store.Claims.Subject(claim),
					store.PVs.Subject(old),
				),
			)
		}
	}
	return h.editClaim(claim, func(tx store.Tx, now *corev1.PersistentVolumeClaim) error {
		if !same(now.Spec, claim.Spec) {
			return errors.New("it was changed while its volume was being made; apply it again")
		}
		return marry(tx, now, pv)
	})
}

// pvOf returns the PV that stands for a volume, or nil.
func pvOf(tx store.Tx, id volume.ID) (*corev1.PersistentVolume, error) {
	pvs, err := store.PVs.Mentioning(tx, fmt.Sprintf("%q", id))
	if err != nil {
		return nil, err
	}
	if record, unread := orNil(tx.Volume(id)); unread != nil {
		return nil, unread
	} else if record != nil && len(pvs) == 0 { // its id is a digest
		pvs, err = store.PVs.Mentioning(tx, fmt.Sprintf("%q", cmp.Or(record.Spec.Name, string(id))))
	}
	for _, pv := range pvs {
		if source, _ := objects.FromPV(pv); source.ID == id {
			return pv, nil
		}
	}
	return nil, err
}
