package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file follows a pod's volume through its claim to a PV.

// boundClaimOf returns the claim behind a pod's volume, and binds it first if need be.
func boundClaimOf(
	ctx context.Context,
	h *host.Host,
	pod *corev1.Pod,
	v *corev1.Volume,
) (*corev1.PersistentVolumeClaim, error) {
	claim, err := claimOf(h, pod, v)
	if err != nil || claim.Status.Phase == corev1.ClaimBound {
		return claim, err
	}
	if err := Claim(ctx, h, claim); err != nil {
		return nil, err
	}
	return claimOf(h, pod, v)
}

// claimOf returns the claim behind a pod's volume. It creates the claim of an ephemeral volume.
func claimOf(h *host.Host, pod *corev1.Pod, v *corev1.Volume) (*corev1.PersistentVolumeClaim, error) {
	name := objects.ClaimName(pod, v)
	claim, err := store.Claims.Get(h.Store.Tx, pod.Namespace, name)
	if errors.Is(err, volume.ErrNotFound) && v.Ephemeral != nil {
		claim, err = createEphemeral(h, pod, name, v.Ephemeral.VolumeClaimTemplate)
	}
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return nil, host.Waitingf("%w; apply it, or run `berth volume create %s --size 1Gi`", err, name)
	case err != nil:
		return nil, err
	case claim.DeletionTimestamp != nil:
		return nil, host.Waitingf("%s is being deleted; `berth describe pvc` says what that waits for",
			store.Claims.Subject(claim))
	case v.Ephemeral != nil && !metav1.IsControlledBy(claim, pod):
		return nil, host.Waitingf("%s exists and is not this pod's; to use its data, name it as a "+
			"persistentVolumeClaim, or else rename the pod or the volume", store.Claims.Subject(claim))
	}
	return claim, nil
}

func createEphemeral(
	h *host.Host, pod *corev1.Pod, name string, template *corev1.PersistentVolumeClaimTemplate,
) (claim *corev1.PersistentVolumeClaim, err error) {
	owner := metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind(store.Pods.Kind))
	err = h.Store.Update(func(tx store.Tx) error {
		if claim, err = store.OrNil(store.Claims.Get(tx, pod.Namespace, name)); claim != nil || err != nil {
			return err
		}
		claim = &corev1.PersistentVolumeClaim{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: store.Claims.Kind},
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
				OwnerReferences: []metav1.OwnerReference{*owner},
			},
			Spec:   template.Spec,
			Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending},
		}
		host.GiveIdentity(claim)
		if err := host.SetDefaultClass(tx, claim); err != nil {
			return err
		}
		slog.Info("creating a claim", "claim", claim.Namespace+"/"+claim.Name,
			"reason", "pod "+pod.Name+" has an ephemeral volume")
		return store.Claims.Put(tx, claim)
	})
	return claim, err
}

// sourceOf returns the volume of a bound claim, if the pod can use it here. A local disk is recorded as used, before
// it can receive any data.
func sourceOf(
	ctx context.Context, h *host.Host, pod *corev1.Pod, v *corev1.Volume, claim *corev1.PersistentVolumeClaim,
) (source objects.Source, err error) {
	pv, err := store.PVs.Get(h.Store.Tx, "", claim.Spec.VolumeName)
	if err != nil {
		return source, err
	}
	if source, err = objects.FromPV(pv); err != nil {
		return source, err
	}
	source.Claim = claim.Namespace + "/" + claim.Name
	if err := h.CheckAffinity(pv); err != nil {
		return source, host.About(store.PVs.Subject(pv), err)
	}
	if err := checkVolumeMode(pod, v.Name, source.Block); err != nil || pv.Spec.Local == nil {
		return source, err
	}
	path, err := h.Node.Locate(ctx, node.BySpec(source.Spec))
	if err != nil {
		return source, err
	}
	return source, h.Disks.MarkUsed(path, pv.Name)
}

// checkVolumeMode fails if a container mounts a raw device, or takes a filesystem as a device.
func checkVolumeMode(pod *corev1.Pod, name string, block bool) error {
	for _, c := range pod.Spec.Containers {
		asMount := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name })
		asDevice := slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name })
		switch {
		case block && asMount:
			return errors.New("its claim has volumeMode Block, so it belongs under volumeDevices, not volumeMounts")
		case !block && asDevice:
			return errors.New("its claim has volumeMode Filesystem, so it belongs under volumeMounts, " +
				"not volumeDevices")
		}
	}
	return nil
}
