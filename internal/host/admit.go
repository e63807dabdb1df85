package host

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// What may change in a stored object: anything that cannot cost data.

var same = equality.Semantic.DeepEqual

func (w writer) admitPV(pv, old *corev1.PersistentVolume) error {
	source, _ := objects.FromPV(pv) // the manifest has checked that
	if other, err := storedTwin(w.tx, pv, source.ID); err != nil {
		return err
	} else if other != nil && other.Name != pv.Name {
		return w.set.Errorf(pv, "spec", "volume %s belongs to the PersistentVolume %s already", source.ID, other.Name)
	}
	pv.Status.Phase = corev1.VolumeAvailable
	if old == nil {
		return nil
	}
	was, _ := objects.FromPV(old)
	record, err := orNil(w.tx.Volume(was.ID))
	if err != nil {
		return err
	}
	taken := old.Status.Phase != corev1.VolumeAvailable
	if changed := was.ID != source.ID ||
		!was.SameSource(source.Spec); changed && record != nil &&
		(record.Served || record.Provision == store.Done) {
		return w.set.Errorf(
			pv,
			"spec",
			"its source cannot change, since it has been used; delete it first, or give the new one another name",
		)
	} else if changed && taken &&
		old.Status.Phase != corev1.VolumeBound {
		return w.set.Errorf(pv, "spec", "its source cannot change while it is %s; delete it first", old.Status.Phase)
	}
	if !taken {
		return nil
	}
	if ref := pv.Spec.ClaimRef; ref != nil &&
		(ref.Namespace != old.Spec.ClaimRef.Namespace || ref.Name != old.Spec.ClaimRef.Name) {
		return w.set.Errorf(
			pv,
			"spec.claimRef",
			"it is %s for the claim %s; delete it and apply it again to give it to another",
			old.Status.Phase,
			old.Spec.ClaimRef.Name,
		)
	}
	pv.Spec.ClaimRef, pv.Status = old.Spec.ClaimRef, old.Status
	if pv.Spec.Capacity.Storage().Cmp(*old.Spec.Capacity.Storage()) < 0 {
		pv.Spec.Capacity = old.Spec.Capacity // it has grown since the file was written
	}
	return nil
}

func (w writer) admitClaim(claim, old *corev1.PersistentVolumeClaim) error {
	if old == nil || old.Status.Phase == corev1.ClaimPending {
		return prepareClaim(w.tx, claim, old)
	}
	claim.Status = old.Status
	claim.Spec.VolumeName = cmp.Or(claim.Spec.VolumeName, old.Spec.VolumeName)
	claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, old.Spec.StorageClassName)
	rest := claim.Spec
	rest.Resources = old.Spec.Resources
	if !same(rest, old.Spec) {
		return w.set.Errorf(
			claim,
			"spec",
			"it is bound, so only its size can change; delete it first, or give the new one another name",
		)
	}
	const field = "spec.resources.requests.storage"
	want, asked, has := requestOf(claim), requestOf(old), old.Status.Capacity.Storage().Value()
	record, err := recordOf(w.tx, old)
	if err != nil {
		return err
	} else if record != nil {
		has = max(has, record.Floor())
	}
	if want < asked && want < has && w.mayLagBehind(want, old, record) {
		claim.Spec.Resources.Requests = old.Spec.Resources.Requests
		w.outcome.notes = append(w.outcome.notes, fmt.Sprintf("%s keeps its size of %s, since a volume cannot shrink; "+
			"its file asks for %s", store.Claims.Subject(claim), volume.FormatSize(asked), volume.FormatSize(want)))
		return nil
	}
	if w.owner != noPods && want != asked {
		delete(claim.Annotations, objects.GrownFromKey) // the file has caught up
	}
	if want < asked && want < has {
		return w.set.Errorf(
			claim,
			field,
			"a volume cannot shrink from %s to %s; ask for at least %s",
			volume.FormatSize(has),
			volume.FormatSize(want),
			volume.FormatSize(min(asked, has)),
		)
	}
	if want > asked && want > has {
		class, err := classNamed(w.tx, *claim.Spec.StorageClassName)
		if err != nil {
			return err
		}
		if class == nil || class.AllowVolumeExpansion == nil || !*class.AllowVolumeExpansion {
			return w.set.Errorf(
				claim,
				field,
				"its class %q does not allow growth; apply a StorageClass of that name with allowVolumeExpansion: true",
				*claim.Spec.StorageClassName,
			)
		}
	}
	return nil
}

// mayLagBehind tells a file that is older than a growth from a request to shrink. A
// service's file must go on working, so `berth run` never takes it for the latter.
func (w writer) mayLagBehind(want int64, old *corev1.PersistentVolumeClaim, record *store.Volume) bool {
	return w.owner == volume.OwnerRun || w.owner == volume.OwnerApply && askedBefore(want, old, record)
}

// askedBefore reports whether a claim asked for that size before it was grown.
func askedBefore(size int64, claim *corev1.PersistentVolumeClaim, record *store.Volume) bool {
	madeWith := record != nil && record.Spec.Dynamic && record.Spec.Size == size
	return madeWith || claim.Annotations[objects.GrownFromKey] == strconv.FormatInt(size, 10)
}

// recordOf returns the record of a claim's volume, or nil.
func recordOf(tx store.Tx, claim *corev1.PersistentVolumeClaim) (*store.Volume, error) {
	id, _, err := claimVolume(tx, claim)
	if err != nil {
		return nil, err
	}
	return orNil(tx.Volume(id))
}

// prepareClaim completes a claim that is not bound.
func prepareClaim(tx store.Tx, claim, old *corev1.PersistentVolumeClaim) error {
	claim.Status.Phase = corev1.ClaimPending
	if old != nil {
		claim.Status = old.Status
	}
	if claim.Spec.StorageClassName != nil || claim.Spec.VolumeName != "" {
		return nil
	}
	name, err := defaultClass(tx)
	claim.Spec.StorageClassName = &name
	return err
}

func (w writer) admitPod(pod, old *corev1.Pod, owner volume.Owner) error {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, objects.OwnerKey, string(owner))
	if old == nil {
		return nil
	}
	if ownerOf(old) != volume.OwnerApply {
		return w.set.Errorf(
			pod,
			"metadata.name",
			"a `berth %s` has a pod of this name just now; wait for it, or use metadata.generateName",
			ownerOf(old),
		)
	} else if owner != volume.OwnerApply {
		return w.set.Errorf(
			pod,
			"metadata.name",
			"a pod of this name was applied; run `berth delete pod %s` first, or use another name",
			pod.Name,
		)
	}
	pod.Status = old.Status
	records, err := w.tx.VolumesOfPod(string(old.UID))
	for _, u := range usesOf(old, records) {
		if !u.Served {
			continue
		}
		now, was := volumeNamed(pod, u.Name), volumeNamed(old, u.Name)
		if was != nil && (!same(now, was) || !same(useFor(pod, now), useFor(old, was))) {
			return w.set.Errorf(
				pod,
				"spec.volumes",
				"volume %q has been mounted, and cannot be changed or removed; delete the pod first, which deletes its own volumes",
				u.Name,
			)
		}
	}
	return err
}

func volumeNamed(pod *corev1.Pod, name string) *corev1.Volume {
	if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return &pod.Spec.Volumes[i]
	}
	return nil
}
