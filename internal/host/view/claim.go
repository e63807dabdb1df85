package view

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Claim is a claim with its users and what it waits for.
type Claim struct {
	*corev1.PersistentVolumeClaim
	ID      volume.ID `json:"-"`
	Alias   string    `json:"-"` // It is the name that the volume was given.
	Users   []string  `json:"-"`
	Waiting string    `json:"-"`
	// Volume is empty while the claim has no volume on record.
	Volume node.VolumeView `json:"-"`
	// MountedAt has the volume's fixed paths, and then its other users.
	MountedAt []string `json:"-"`
	Protected bool     `json:"-"`
}

// Claims lists all claims.
func Claims(h *host.Host) ([]Claim, error) {
	claims, err := store.Claims.List(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	pods, err := store.Pods.List(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	schedules, err := host.ScheduleProblems(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	users := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		for _, v := range pod.Spec.Volumes {
			key := pod.Namespace + "/" + objects.ClaimName(pod, &v)
			users[key] = slices.Compact(append(users[key], pod))
		}
	}
	views := make([]Claim, len(claims))
	group := pace.NewGroup() // Side by side, all the volumes of a pool that does not answer cost one wait.
	for i, claim := range claims {
		group.Go(func() { views[i] = viewClaim(h, claim, users[claim.Namespace+"/"+claim.Name], schedules) })
	}
	group.Wait()
	return views, nil
}

// ClaimsCalled lists the claims of a namespace that have that name, either as their own or as the one they were given.
func ClaimsCalled(h *host.Host, namespace, name string) ([]Claim, error) {
	claims, err := store.Claims.Named(h.Store.Tx, namespace, host.ClaimNameFor(name))
	if err != nil {
		return nil, err
	}
	aliased, err := h.Store.ClaimsWithDockerName(name)
	if err != nil {
		return nil, err
	}
	for _, claim := range aliased {
		if claim.Namespace == namespace && claim.Name != host.ClaimNameFor(name) {
			claims = append(claims, claim)
		}
	}
	schedules, err := host.ScheduleProblems(h.Store.Tx)
	if err != nil {
		return nil, err
	}
	var views []Claim
	for _, claim := range claims {
		pods, err := h.Store.PodsUsing(claim.Namespace, claim.Name)
		if err != nil {
			return nil, err
		}
		views = append(views, viewClaim(h, claim, pods, schedules))
	}
	slices.SortFunc(views, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return views, nil
}

// ClaimWaitsFor says what the claim of a volume waits for, such as a fixed path. The volume's record knows nothing of
// that. It returns "" if no claim has the volume.
func ClaimWaitsFor(h *host.Host, id volume.ID) (string, error) {
	record, err := store.OrNil(h.Store.Volume(id))
	if record == nil {
		return "", err
	}
	namespace, name, _ := strings.Cut(record.Spec.Claim, "/")
	claims, err := ClaimsCalled(h, namespace, name)
	for _, claim := range claims {
		if claim.ID == id {
			return claim.Waiting, nil
		}
	}
	return "", err
}

func viewClaim(
	h *host.Host, claim *corev1.PersistentVolumeClaim, users []*corev1.Pod, scheduleProblems map[volume.ID][]string,
) Claim {
	id, pv, err := host.ClaimVolume(h.Store.Tx, claim)
	view := Claim{PersistentVolumeClaim: claim, ID: id, Alias: host.GivenName(claim)}
	for _, pod := range users {
		view.Users = append(view.Users, pod.Name)
	}
	var record *store.Volume
	if pv != nil && err == nil {
		record, err = store.OrNil(h.Store.Volume(id))
	}
	var whyNotShown string
	view.MountedAt, whyNotShown = viewFixedMounts(h, users)
	if record != nil {
		view.Volume, view.MountedAt = h.Node.Inspect.Volume(record), append(view.MountedAt, podsOf(record)...)
	}
	view.Protected = host.AsksForProtection(claim) || view.Volume.Protected
	view.Waiting = policy.OneMachine.WhyClaim(claim, policy.ClaimEvidence{PV: pv})
	if view.Waiting == "" && err != nil {
		view.Waiting = err.Error()
	}
	view.Waiting = policy.WithBlockedGrowth(cmp.Or(view.Waiting, whyNotShown, view.Volume.Status.Waiting), pv)
	view.Waiting = cmp.Or(view.Waiting, strings.Join(scheduleProblems[id], "; also, "))
	return view
}

// viewFixedMounts returns the paths of those pods that are fixed mounts and are mounted. It also says why the first
// that should be mounted is not.
func viewFixedMounts(h *host.Host, pods []*corev1.Pod) (paths []string, whyNot string) {
	for _, pod := range pods {
		switch m, isFixed := host.AsFixedMount(pod); {
		case !isFixed:
		case h.PodReady(pod) && pod.Status.Message == "":
			paths = append(paths, m.Path)
		case pod.Status.Message != "":
			whyNot = cmp.Or(whyNot, m.Path+": "+pod.Status.Message)
		case !h.PodTerminated(pod):
			whyNot = cmp.Or(whyNot, "it is not mounted at "+m.Path+"; `berth sync` mounts it, or says why not")
		}
	}
	slices.Sort(paths)
	return paths, whyNot
}
