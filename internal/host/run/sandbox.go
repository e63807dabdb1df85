package run

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/account"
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
	groups := groupsOf(pod)
	if uid == nil && gid == nil && len(groups) == 0 {
		return nil
	}
	who := &syscall.Credential{Uid: uint32(ptr.Deref(uid, 0)), Gid: uint32(ptr.Deref(gid, 0)), Groups: groups}
	if gid == nil { // A container would get group 0, but outside a container that group can open real files.
		who.Gid = account.ByID(who.Uid).GID
	}
	return who
}

// groupsOf returns the supplementary groups that a pod gives its processes.
func groupsOf(pod *corev1.Pod) (groups []uint32) {
	context := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	for _, group := range context.SupplementalGroups {
		groups = append(groups, uint32(group))
	}
	if context.FSGroup != nil {
		groups = append(groups, uint32(*context.FSGroup))
	}
	return groups
}

// runAs makes the command run as one of this machine's users. That user keeps the pod's groups, since the files of
// the pod's volumes may have been given to one of them.
func runAs(spec *sandbox.Spec, who account.Account, pod *corev1.Pod) {
	spec.User = &syscall.Credential{Uid: who.UID, Gid: who.GID, Groups: slices.Concat(who.Groups, groupsOf(pod))}
	name := cmp.Or(who.Name, strconv.FormatUint(uint64(who.UID), 10))
	spec.Env = []string{"HOME=" + cmp.Or(who.Home, "/"), "USER=" + name, "LOGNAME=" + name}
}
