package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// mountPod releases the volumes that a pod no longer names, and mounts those that it does.
func mountPod(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	errDropped := unpublish(ctx, h, pod, func(u *store.Use) bool {
		v := host.VolumeNamed(pod, u.Name)
		return v == nil || !objects.Supported(pod, v)
	})
	errMounts := host.Each(host.SupportedVolumes(pod), func(v *corev1.Volume) error {
		return aboutVolume(v, mountVolume(ctx, h, pod, v))
	})
	return host.Join(errDropped, errMounts)
}

func aboutVolume(v *corev1.Volume, err error) error {
	return host.About(fmt.Sprintf("volume %q", v.Name), err)
}

func mountVolume(ctx context.Context, h *host.Host, pod *corev1.Pod, v *corev1.Volume) error {
	use := host.UseFor(pod, v)
	if source, inline := objects.FromPod(pod, v); objects.AsProjected(v) != nil {
		return mountProjection(ctx, h, pod, v, source, use)
	} else if inline {
		return publish(ctx, h, pod, v, source, use)
	} else if host.IsSnapshotName(objects.ClaimName(pod, v)) {
		return mountSnapshot(ctx, h, pod, v, use)
	}
	claim, err := boundClaimOf(ctx, h, pod, v)
	if err != nil {
		return err
	}
	source, err := sourceOf(ctx, h, pod, v, claim)
	if err != nil {
		return err
	}
	modes := claim.Spec.AccessModes
	use.Exclusive = slices.Contains(modes, corev1.ReadWriteOncePod)
	use.ReadOnly = use.ReadOnly || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	if err := publish(ctx, h, pod, v, source, use); err != nil || len(claim.Status.Conditions) == 0 {
		return err
	}
	// Mounting may have finished a growth. If recording that fails, the pod has its volume all the same.
	if err := Claim(ctx, h, claim); err != nil {
		h.Report.Note(err.Error())
	}
	return nil
}

// publish completes a use, and has the volume manager mount it.
func publish(
	ctx context.Context, h *host.Host, pod *corev1.Pod, v *corev1.Volume, source objects.Source, use volume.Use,
) (err error) {
	use.ReadOnly = use.ReadOnly || source.ReadOnly
	use.Target = targetFor(h, pod, v, source.Spec)
	if use.Owner == volume.OwnerRun {
		use.Process = os.Getpid()
	}
	if use.Secrets, err = readSecret(h, source.Secret, pod.Namespace); err != nil {
		return err
	}
	// The pod's volume may have been given another source before it was ever mounted.
	isOutdated := func(u *store.Use) bool { return u.Name == v.Name && u.Target != use.Target && !u.Served }
	if err := unpublish(ctx, h, pod, isOutdated); err != nil {
		return err
	}
	err = h.Node.Publish(ctx, source.Spec, use)
	if errors.Is(err, volume.ErrInUse) {
		return host.Waitingf("%w", err)
	}
	return err
}

func podsDir(h *host.Host) string { return filepath.Join(h.Config.Root, "pods") }

func podDir(h *host.Host, pod *corev1.Pod) string { return filepath.Join(podsDir(h), string(pod.UID)) }

// targetFor lays mount points out as kubelet does, since drivers read their paths. Where two of a pod's volumes would
// get the same path, the pod's name for the volume is added to the driver's directory.
func targetFor(h *host.Host, pod *corev1.Pod, v *corev1.Volume, spec volume.Spec) string {
	dir := strings.ReplaceAll(spec.Driver, "/", "~")
	if persistent := spec.Pod == nil; persistent {
		claim := objects.ClaimName(pod, v)
		sameClaim := func(other corev1.Volume) bool { return objects.ClaimName(pod, &other) == claim }
		repeatsClaim := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, sameClaim)].Name != v.Name
		namedLikeAnother := spec.Name != v.Name && host.VolumeNamed(pod, spec.Name) != nil
		if repeatsClaim || namedLikeAnother {
			dir += "~" + v.Name
		}
	}
	return filepath.Join(podDir(h, pod), "volumes", dir, spec.Name)
}

// readSecret returns the values of a Secret. The reference may be nil, and its namespace defaults to the given one.
func readSecret(h *host.Host, ref *corev1.SecretReference, namespace string) (volume.Secrets, error) {
	if ref == nil {
		return volume.Secrets{}, nil
	}
	secret, err := store.Secrets.Get(h.Store.Tx, cmp.Or(ref.Namespace, namespace), ref.Name)
	if errors.Is(err, volume.ErrNotFound) {
		return nil, host.Waitingf("%w; apply it", err)
	} else if err != nil {
		return nil, err
	}
	return secret.Data, nil
}
