package run

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/sandbox"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
)

// sandboxFor describes the command and the mounts of a pod's first container.
func sandboxFor(h *host.Host, pod *corev1.Pod, command []string) (sandbox.Spec, error) {
	c := &pod.Spec.Containers[0]
	if len(command) == 0 && len(c.Command) > 0 {
		command = slices.Concat(c.Command, c.Args)
	} else if len(command) == 0 {
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	spec := sandbox.Spec{Command: command, Hide: []string{h.Config.Root, h.Config.CollectDir}, User: credential(pod, c)}
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return spec, err
	}
	uses, mounts := host.UsesOf(pod, records), slices.Clone(c.VolumeMounts)
	for _, d := range c.VolumeDevices {
		mounts = append(mounts, corev1.VolumeMount{Name: d.Name, MountPath: d.DevicePath})
	}
	for _, m := range mounts {
		u := uses[m.Name]
		if !node.IsPublished(u) {
			return spec, fmt.Errorf("%s: volume %q is no longer mounted", store.Pods.Subject(pod), m.Name)
		}
		spec.Mounts = append(spec.Mounts, sandbox.Mount{
			Source: u.Target, SubPath: m.SubPath, Path: filepath.Clean("/" + m.MountPath),
			ReadOnly: m.ReadOnly || !u.Writable(), Foreign: host.VolumeNamed(pod, m.Name).HostPath != nil,
			Options: objects.BindOptions(m), FollowsHost: objects.FollowsHost(m),
		})
	}
	return spec, nil
}

// credential returns whom the command runs as, or nil for the caller.
func credential(pod *corev1.Pod, c *corev1.Container) *syscall.Credential {
	ofPod := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	ofContainer := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	uid, gid := cmp.Or(ofContainer.RunAsUser, ofPod.RunAsUser), cmp.Or(ofContainer.RunAsGroup, ofPod.RunAsGroup)
	groups := ofPod.SupplementalGroups
	if ofPod.FSGroup != nil {
		groups = append(slices.Clone(groups), *ofPod.FSGroup)
	}
	if uid == nil && gid == nil && len(groups) == 0 {
		return nil
	}
	who := &syscall.Credential{Uid: uint32(ptr.Deref(uid, 0)), Gid: uint32(ptr.Deref(gid, 0))}
	if gid == nil { // A container would get group 0, but outside a container that group can open real files.
		who.Gid = primaryGroup(who.Uid)
	}
	for _, group := range groups {
		who.Groups = append(who.Groups, uint32(group))
	}
	return who
}

// primaryGroup returns a user's own group. For a user without an account, it is the group with the same number.
func primaryGroup(uid uint32) uint32 {
	if account, err := user.LookupId(strconv.Itoa(int(uid))); err == nil {
		if gid, err := strconv.ParseUint(account.Gid, 10, 32); err == nil {
			return uint32(gid)
		}
	}
	return uid
}
