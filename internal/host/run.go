package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/linux/sandbox"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Run applies a set, runs a command with its pod's volumes and the named ones
// ("NAME:PATH[:ro]"), and releases the pod. It returns the command's status. An
// error beside ran means that releasing failed.
func (h *Host) Run(
	ctx context.Context,
	set *manifest.Set,
	namespace string,
	named, command []string,
) (status int, ran bool, err error) {
	pod, err := h.podToRun(set, namespace, named)
	if err != nil {
		return 0, false, err
	}
	if unseen := unseenVolumes(pod); len(unseen) > 0 {
		h.to.Note(fmt.Sprintf("the command gets the first container's mounts, so it does not see these volumes: %s",
			strings.Join(unseen, ", ")))
	}
	err = h.withPod(ctx, set, volume.OwnerRun, func() (keep bool, err error) {
		spec, err := h.sandboxFor(pod, command)
		if err = cmp.Or(err, context.Cause(ctx)); err == nil {
			status, err = sandbox.Run(spec)
		}
		ran = err == nil
		return false, err
	})
	if ran {
		err = unreleased(err)
	}
	return status, ran, err
}

// withPod applies a set with one pod, and runs f once its volumes are mounted.
// Unless f keeps the pod, it is released, also if mounting failed.
func (h *Host) withPod(
	ctx context.Context,
	set *manifest.Set,
	owner volume.Owner,
	f func() (keep bool, err error),
) error {
	stamp(set.Pods[0])
	pod := set.Pods[0].DeepCopy() // a refusal may leave the original with another pod's identity
	alive, err := h.store.Lock(ctx, store.RunLock, string(pod.UID))
	if err != nil {
		return err
	}
	defer h.Node.Store.Announce()
	defer alive.Release()
	keep := false
	if err = h.apply(ctx, set, owner); err == nil {
		keep, err = f()
	}
	if !keep {
		ctx = context.WithoutCancel(ctx)
		err = join(err, h.endPod(ctx, pod))
		h.unblock(ctx)
	}
	return err
}

// podToRun returns the set's one pod, with the named volumes added.
func (h *Host) podToRun(set *manifest.Set, namespace string, named []string) (*corev1.Pod, error) {
	switch {
	case len(set.Pods) > 1:
		return nil, fmt.Errorf("run takes one pod, and the files have %d; use `berth apply` for several", len(set.Pods))
	case len(set.Pods) == 0 && len(named) == 0:
		return nil, errors.New(
			strings.Join(append(set.Notes, "run needs a Pod (-f FILE) or a volume (-v NAME:PATH)"), "\n"),
		)
	case len(set.Pods) == 0:
		if err := set.Put(
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "run-"}},
		); err != nil {
			return nil, err
		}
	}
	pod := set.Pods[0]
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []corev1.Container{{Name: "main"}}
	}
	for _, text := range named {
		name, path, _ := strings.Cut(text, ":")
		path, mode, _ := strings.Cut(path, ":")
		if name == "" || strings.Contains(name, "/") || !filepath.IsAbs(path) || filepath.Clean(path) == "/" {
			return nil, fmt.Errorf(
				"-v %q: write a volume's name and an absolute path, such as data:/data or data:/data:ro",
				text,
			)
		} else if mode != "" && mode != "ro" && mode != "rw" {
			return nil, fmt.Errorf("-v %q: the mode %q is neither ro nor rw", text, mode)
		}
		name, readOnly := h.claimCalled(name), mode == "ro"
		own := name
		if volumeNamed(pod, name) != nil {
			own += "-" + strings.ToLower(rand.Text()[:6])
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: own, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly},
		}})
		c := &pod.Spec.Containers[0]
		claim, err := orNil(store.Claims.Get(h.store.Tx, pod.Namespace, name))
		if err != nil {
			return nil, err
		}
		// The files are applied after this, so a claim in them is the one that counts.
		for _, given := range set.Claims {
			if given.Namespace == pod.Namespace && given.Name == name {
				claim = given
			}
		}
		if claim != nil && *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
			c.VolumeDevices = append(c.VolumeDevices, corev1.VolumeDevice{Name: own, DevicePath: path})
		} else {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: own, MountPath: path, ReadOnly: readOnly})
		}
	}
	return pod, nil
}

// unseenVolumes names the volumes that other containers mount and the first does not.
func unseenVolumes(pod *corev1.Pod) (unseen []string) {
	names := func(c corev1.Container) (names []string) {
		for _, m := range c.VolumeMounts {
			names = append(names, m.Name)
		}
		for _, d := range c.VolumeDevices {
			names = append(names, d.Name)
		}
		return names
	}
	seen := names(pod.Spec.Containers[0])
	for _, other := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers[1:]) {
		for _, name := range names(other) {
			if !slices.Contains(seen, name) && !slices.Contains(unseen, name) {
				unseen = append(unseen, name)
			}
		}
	}
	return unseen
}

func (h *Host) sandboxFor(pod *corev1.Pod, command []string) (sandbox.Spec, error) {
	c := &pod.Spec.Containers[0]
	if len(command) == 0 && len(c.Command) > 0 {
		command = slices.Concat(c.Command, c.Args)
	} else if len(command) == 0 {
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	spec := sandbox.Spec{Command: command, Hide: []string{h.cfg.Root, h.cfg.CollectDir}, User: credential(pod, c)}
	records, err := h.store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return spec, err
	}
	uses, mounts := usesOf(pod, records), slices.Clone(c.VolumeMounts)
	for _, d := range c.VolumeDevices {
		mounts = append(mounts, corev1.VolumeMount{Name: d.Name, MountPath: d.DevicePath})
	}
	for _, m := range mounts {
		u := uses[m.Name]
		if !node.Live(u) {
			return spec, fmt.Errorf("%s: volume %q is no longer mounted", store.Pods.Subject(pod), m.Name)
		}
		spec.Mounts = append(spec.Mounts, sandbox.Mount{
			Source: u.Target, SubPath: m.SubPath, Path: filepath.Clean("/" + m.MountPath),
			ReadOnly: m.ReadOnly || !u.Writable(), Foreign: volumeNamed(pod, m.Name).HostPath != nil,
			Options: objects.BindOptions(m), FollowsHost: objects.FollowsHost(m),
		})
	}
	return spec, nil
}

// credential returns whom the command runs as, or nil for the caller.
func credential(pod *corev1.Pod, c *corev1.Container) *syscall.Credential {
	ofPod, own := ptr.Deref(
		pod.Spec.SecurityContext,
		corev1.PodSecurityContext{},
	), ptr.Deref(
		c.SecurityContext,
		corev1.SecurityContext{},
	)
	uid, gid := cmp.Or(own.RunAsUser, ofPod.RunAsUser), cmp.Or(own.RunAsGroup, ofPod.RunAsGroup)
	groups := ofPod.SupplementalGroups
	if ofPod.FSGroup != nil {
		groups = append(slices.Clone(groups), *ofPod.FSGroup)
	}
	if uid == nil && gid == nil && len(groups) == 0 {
		return nil
	}
	who := &syscall.Credential{Uid: uint32(ptr.Deref(uid, 0)), Gid: uint32(ptr.Deref(gid, 0))}
	if gid == nil {
		// A container would get group 0, which on the host opens real files.
		who.Gid = who.Uid
		if account, err := user.LookupId(strconv.Itoa(int(who.Uid))); err == nil {
			if primary, err := strconv.ParseUint(account.Gid, 10, 32); err == nil {
				who.Gid = uint32(primary)
			}
		}
	}
	for _, group := range groups {
		who.Groups = append(who.Groups, uint32(group))
	}
	return who
}
