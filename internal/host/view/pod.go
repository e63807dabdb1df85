// Package view lists one machine's objects for `berth get`, `describe` and `path`, each with what it waits for. It
// looks at the kernel as well as the store, and changes nothing.
//
// A function whose name ends in Called reads only the objects of one name, so its cost does not depend on how many
// objects there are.
package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// ReasonVolumeBroken is in the status of a pod one of whose mounted volumes no longer works.
const ReasonVolumeBroken = "VolumeBroken"

// A Pod is a pod with its status as the kernel has it now.
type Pod struct {
	*corev1.Pod
	Owner   volume.Owner `json:"-"`
	Volumes []PodVolume  `json:"-"`
}

// A PodVolume is one of a pod's volumes.
type PodVolume struct {
	Name string
	ID   volume.ID // It is empty until the volume is on record.
	Path string    // It is empty unless the volume is mounted.
	// Waiting says what the volume waits for, or what is wrong with it.
	Waiting string

	// fault is the worst fault of a volume that is mounted, and broken is true if that keeps it from working.
	fault  string
	broken bool
}

// Pods lists all pods.
func Pods(h *host.Host) ([]Pod, error) {
	pods, err := store.Pods.List(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	views, errs := make([]Pod, len(pods)), make([]error, len(pods))
	group := pace.NewGroup() // Side by side, any number of servers that do not answer cost one wait.
	for i, pod := range pods {
		group.Go(func() { views[i], errs[i] = viewPod(h, pod) })
	}
	group.Wait()
	return views, cmp.Or(errs...)
}

// PodsCalled lists the pod of that name, if there is one.
func PodsCalled(h *host.Host, namespace, name string) ([]Pod, error) {
	pod, err := store.OrNil(store.Pods.Get(h.Store.Tx, namespace, name))
	if pod == nil {
		return nil, err
	}
	view, err := viewPod(h, pod)
	return []Pod{view}, err
}

func viewPod(h *host.Host, pod *corev1.Pod) (Pod, error) {
	view := Pod{Pod: pod, Owner: host.OwnerOf(pod)}
	records, err := h.Store.VolumesOfPod(string(pod.UID))
	if err != nil {
		return view, err
	}
	uses := host.UsesOf(pod, records)
	for _, v := range host.SupportedVolumes(pod) {
		view.Volumes = append(view.Volumes, viewPodVolume(h, v.Name, uses[v.Name], records))
	}
	if m, isFixed := host.AsFixedMount(pod); isFixed && view.Volumes[0].Path != "" {
		if view.Volumes[0].Path = m.Path; !m.Present() || pod.Status.Message != "" {
			view.Volumes[0].Path = ""
		}
	}
	pod.Status = podStatus(h, view)
	return view, nil
}

// viewPodVolume describes a use, which is nil if the volume is not on record yet.
func viewPodVolume(h *host.Host, name string, u *store.Use, records []*store.Volume) PodVolume {
	view := PodVolume{Name: name}
	i := slices.IndexFunc(records, func(r *store.Volume) bool { return slices.Contains(r.Uses, u) })
	if i < 0 {
		return view
	}
	faults := h.Node.Inspect.Faults(records[i])
	state, waiting := h.Node.Inspect.Status(records[i], faults)
	view.ID, view.Waiting = records[i].Spec.ID, waiting
	if node.IsPublished(u) {
		view.Path = u.Target
		if len(faults) > 0 {
			view.fault, view.broken = faults[0].Message, state == node.Broken
		}
	}
	return view
}

func podStatus(h *host.Host, view Pod) corev1.PodStatus {
	status, ready := view.Status, corev1.ConditionFalse
	waits, faults := describeVolumes(view.Volumes)
	status.Phase = corev1.PodPending
	// While a process is at work on the pod, the stored message is that of an earlier try.
	if status.Message == "" || h.Store.Locked(store.PodLock, string(view.UID)) {
		status.Message = waits
	}
	switch {
	case view.DeletionTimestamp != nil:
		status.Reason = "Terminating"
		status.Message = cmp.Or(status.Message, "its volumes are not released yet; `berth sync` releases them")
	case view.Owner == volume.OwnerFstab && h.PodTerminated(view.Pod):
		status.Phase, status.Reason = corev1.PodFailed, "OwnerGone"
		status.Message = "its path has been unmounted; `berth sync` releases its volume"
	case h.PodTerminated(view.Pod):
		status.Phase, status.Reason = corev1.PodFailed, "OwnerGone"
		status.Message = fmt.Sprintf("the %s that it belonged to has ended; "+
			"`berth sync` releases its volumes", view.Owner)
	case waits != "":
	case slices.ContainsFunc(view.Volumes, func(v PodVolume) bool { return v.broken }):
		status = corev1.PodStatus{Phase: corev1.PodRunning, Reason: ReasonVolumeBroken, Message: faults}
	default:
		status, ready = corev1.PodStatus{Phase: corev1.PodRunning, Message: faults}, corev1.ConditionTrue
	}
	status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	return status
}

// describeVolumes returns a line for each volume that is not mounted, and a line for each mounted one with a fault.
func describeVolumes(volumes []PodVolume) (waits, faults string) {
	var waitLines, faultLines []string
	var lastReason string
	for _, v := range volumes {
		switch reason := cmp.Or(v.Waiting, "it is not mounted yet; `berth sync` mounts it"); {
		case v.fault != "":
			faultLines = append(faultLines, fmt.Sprintf("volume %q: %s", v.Name, v.fault))
		case v.Path != "":
		case reason == lastReason:
			waitLines = append(waitLines, fmt.Sprintf("%q too", v.Name))
		default:
			waitLines, lastReason = append(waitLines, fmt.Sprintf("volume %q: %s", v.Name, reason)), reason
		}
	}
	return strings.Join(waitLines, "\n"), strings.Join(faultLines, "\n")
}

// Path returns where one of a pod's volumes is mounted.
func Path(h *host.Host, namespace, podName, name string) (string, error) {
	pod, err := store.Pods.Get(h.Store.Tx, namespace, podName)
	if err != nil {
		return "", err
	}
	view, err := viewPod(h, pod)
	if err != nil {
		return "", err
	}
	subject := store.Pods.Subject(pod)
	var names []string
	for _, v := range view.Volumes {
		switch {
		case v.Name != name:
			names = append(names, v.Name)
		case v.Path == "":
			return "", fmt.Errorf("%s: volume %q has no path: %s", subject, name, cmp.Or(v.Waiting, pod.Status.Message))
		default:
			return v.Path, nil
		}
	}
	return "", fmt.Errorf("%s has no volume %q; %s", subject, name, volume.Suggest(name, names))
}
