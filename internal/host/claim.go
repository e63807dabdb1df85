package host

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// The conditions that say why a claim has no volume, and why a deleted one stays.
const (
	unbound corev1.PersistentVolumeClaimConditionType = "Unbound"
	inUse   corev1.PersistentVolumeClaimConditionType = "InUse"
)

func requestOf(claim *corev1.PersistentVolumeClaim) int64 {
	return claim.Spec.Resources.Requests.Storage().Value()
}

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: volume.Quantity(bytes)}
}

// settleClaim binds, grows or deletes a claim, whichever it needs.
func (h *Host) settleClaim(ctx context.Context, known *corev1.PersistentVolumeClaim) (err error) {
	defer func() { err = about(store.Claims.Subject(known), err) }()
	held, err := h.store.Lock(ctx, store.ClaimLock, string(known.UID))
	if err != nil {
		return err
	}
	defer held.Release()
	claim, err := orNil(store.Claims.Get(h.store.Tx, known.Namespace, known.Name))
	switch {
	case claim == nil || claim.UID != known.UID:
		return err
	case claim.DeletionTimestamp != nil:
		return h.finishClaim(ctx, claim)
	case claim.Status.Phase == corev1.ClaimBound:
		return h.resize(ctx, claim)
	}
	if err = h.bind(ctx, claim); err != nil {
		h.noteStoreFailure(h.setCondition(claim, unbound, err))
	}
	return err
}

// editClaim changes a claim as the store has it now, if it is still there.
func (h *Host) editClaim(
	known *corev1.PersistentVolumeClaim,
	edit func(store.Tx, *corev1.PersistentVolumeClaim) error,
) error {
	return h.store.Update(func(tx store.Tx) error {
		claim, err := orNil(store.Claims.Get(tx, known.Namespace, known.Name))
		if claim == nil || claim.UID != known.UID {
			return err
		}
		if err := edit(tx, claim); err != nil {
			return err
		}
		return store.Claims.Put(tx, claim)
	})
}

// setCondition records what a claim waits for, unless that is on record already.
func (h *Host) setCondition(
	known *corev1.PersistentVolumeClaim,
	kind corev1.PersistentVolumeClaimConditionType,
	cause error,
) error {
	condition := corev1.PersistentVolumeClaimCondition{
		Type:               kind,
		Status:             corev1.ConditionTrue,
		Reason:             reasonFor(cause),
		Message:            cause.Error(),
		LastTransitionTime: metav1.Now(),
	}
	if old := known.Status.Conditions; len(old) > 0 && old[0].Type == kind && old[0].Message == condition.Message {
		return nil
	}
	return h.editClaim(known, func(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
		claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{condition}
		return tx.AddEvent(
			store.Event{
				Subject: store.Claims.Subject(claim),
				Warning: condition.Reason == reasonFailed,
				Reason:  string(kind),
				Message: condition.Message,
			},
		)
	})
}

// claimVolume returns the id of a claim's volume and, if the claim is bound, its PV.
func claimVolume(tx store.Tx, claim *corev1.PersistentVolumeClaim) (volume.ID, *corev1.PersistentVolume, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return dynamicID(claim), nil, nil
	}
	pv, err := orNil(store.PVs.Get(tx, "", claim.Spec.VolumeName))
	if pv == nil {
		return dynamicID(claim), nil, err
	}
	source, err := objects.FromPV(pv)
	return source.ID, pv, err
}

// usersOf lists the pods that name a claim.
func usersOf(tx store.Tx, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	return tx.PodsUsing(claim.Namespace, claim.Name)
}

// finishClaim removes a deleted claim, and reclaims its volume.
func (h *Host) finishClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if user, err := h.firstMounter(claim); err != nil {
		return err
	} else if user != nil {
		wait := waitingf("it goes when %s has gone", store.Pods.Subject(user))
		return cmp.Or(h.setCondition(claim, inUse, wait), wait)
	}
	if claim.Status.Phase != corev1.ClaimBound {
		opts := node.DeleteOptions{Reason: "its claim was deleted before it was bound"}
		if err := h.Node.Delete(ctx, node.ByID(dynamicID(claim)), opts); err != nil { // it may be half made
			return err
		}
	}
	var pv *corev1.PersistentVolume
	err := h.store.Update(func(tx store.Tx) (err error) {
		pv, err = orNil(store.PVs.Get(tx, "", claim.Spec.VolumeName))
		if pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == claim.UID {
			pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased}
			err = store.PVs.Put(tx, pv)
		} else {
			pv = nil
		}
		if err != nil {
			return err
		}
		return store.Claims.Delete(tx, claim)
	})
	if err != nil || pv == nil || !toReclaim(pv) {
		return err
	}
	return h.reclaim(ctx, pv)
}

// firstMounter returns a pod that names the claim and has a use of any volume on record, or nil.
func (h *Host) firstMounter(claim *corev1.PersistentVolumeClaim) (*corev1.Pod, error) {
	users, err := usersOf(h.store.Tx, claim)
	for _, pod := range users {
		if records, err := h.store.VolumesOfPod(string(pod.UID)); err != nil || len(records) > 0 {
			return pod, err
		}
	}
	return nil, err
}

// resolveClaim follows a pod's volume to its PV, binding its claim if need be.
func (h *Host) resolveClaim(
	ctx context.Context,
	pod *corev1.Pod,
	v *corev1.Volume,
) (*corev1.PersistentVolumeClaim, objects.Source, error) {
	var source objects.Source
	claim, err := h.claimOf(pod, v)
	if err == nil && claim.Status.Phase != corev1.ClaimBound {
		if err = h.settleClaim(ctx, claim); err == nil {
			claim, err = h.claimOf(pod, v)
		}
	}
	if err != nil {
		return nil, source, err
	}
	pv, err := store.PVs.Get(h.store.Tx, "", claim.Spec.VolumeName)
	if err != nil {
		return nil, source, err
	}
	if source, err = objects.FromPV(pv); err != nil {
		return nil, source, err
	}
	source.Claim = claim.Namespace + "/" + claim.Name
	if err := objects.CheckAffinity(pv, h.cfg.NodeName, h.cfg.Labels()); err != nil {
		return nil, source, about(store.PVs.Subject(pv), err)
	}
	if err := checkMode(pod, v.Name, source.Block); err != nil || pv.Spec.Local == nil {
		return claim, source, err
	}
	path, err := h.Node.Locate(ctx, node.BySpec(source.Spec))
	if err == nil {
		err = h.disks.HandOut(path, pv.Name)
	}
	return claim, source, err
}

func checkMode(pod *corev1.Pod, name string, block bool) error {
	for _, c := range pod.Spec.Containers {
		if block && slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) {
			return errors.New("its claim has volumeMode Block, so it belongs under volumeDevices, not volumeMounts")
		}
		if !block && slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name }) {
			return errors.New(
				"its claim has volumeMode Filesystem, so it belongs under volumeMounts, not volumeDevices",
			)
		}
	}
	return nil
}

// claimOf returns the claim behind a pod's volume, creating an ephemeral one.
func (h *Host) claimOf(pod *corev1.Pod, v *corev1.Volume) (*corev1.PersistentVolumeClaim, error) {
	name := objects.ClaimName(pod, v)
	claim, err := store.Claims.Get(h.store.Tx, pod.Namespace, name)
	if errors.Is(err, volume.ErrNotFound) && v.Ephemeral != nil {
		claim, err = h.createEphemeral(pod, name, v.Ephemeral.VolumeClaimTemplate)
	}
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return nil, waitingf("%w; apply it, or run `berth volume create %s --size 1Gi`", err, name)
	case err != nil:
		return nil, err
	case claim.DeletionTimestamp != nil:
		return nil, waitingf(
			"%s is being deleted; `berth describe pvc` says what that waits for",
			store.Claims.Subject(claim),
		)
	case v.Ephemeral != nil && !metav1.IsControlledBy(claim, pod):
		return nil, waitingf(
			"%s exists and is not this pod's; to use its data, name it as a persistentVolumeClaim, or else rename the pod or the volume",
			store.Claims.Subject(claim),
		)
	}
	return claim, nil
}

func (h *Host) createEphemeral(
	pod *corev1.Pod,
	name string,
	template *corev1.PersistentVolumeClaimTemplate,
) (claim *corev1.PersistentVolumeClaim, err error) {
	err = h.store.Update(func(tx store.Tx) error {
		if claim, err = orNil(store.Claims.Get(tx, pod.Namespace, name)); claim != nil || err != nil {
			return err
		}
		claim = &corev1.PersistentVolumeClaim{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: store.Claims.Kind},
			ObjectMeta: metav1.ObjectMeta{
				Namespace:   pod.Namespace,
				Name:        name,
				Labels:      template.Labels,
				Annotations: template.Annotations,
				OwnerReferences: []metav1.OwnerReference{
					*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind(store.Pods.Kind)),
				},
			},
			Spec: template.Spec,
		}
		stamp(claim)
		if err := prepareClaim(tx, claim, nil); err != nil {
			return err
		}
		return store.Claims.Put(tx, claim)
	})
	return claim, err
}
