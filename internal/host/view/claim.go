package view

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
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
	Alias   string    `json:"-"` // It is the claim's name in Docker or Podman.
	Users   []string  `json:"-"`
	Waiting string    `json:"-"`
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
	users := map[string][]string{}
	for _, pod := range pods {
		for _, v := range pod.Spec.Volumes {
			key := pod.Namespace + "/" + objects.ClaimName(pod, &v)
			users[key] = slices.Compact(append(users[key], pod.Name))
		}
	}
	views := make([]Claim, len(claims))
	group := pace.NewGroup() // Side by side, all the volumes of a pool that does not answer cost one wait.
	for i, claim := range claims {
		group.Go(func() { views[i] = viewClaim(h, claim, users[claim.Namespace+"/"+claim.Name]) })
	}
	group.Wait()
	return views, nil
}

// ClaimsCalled lists the claims of a namespace that have that name, either as their own or in Docker or Podman.
func ClaimsCalled(h *host.Host, namespace, name string) ([]Claim, error) {
	claims, err := store.Claims.Named(h.Store.Tx, namespace, name)
	if err != nil {
		return nil, err
	}
	aliased, err := h.Store.ClaimsWithDockerName(name)
	if err != nil {
		return nil, err
	}
	for _, claim := range aliased {
		if claim.Namespace == namespace && claim.Name != name {
			claims = append(claims, claim)
		}
	}
	var views []Claim
	for _, claim := range claims {
		pods, err := h.Store.PodsUsing(claim.Namespace, claim.Name)
		if err != nil {
			return nil, err
		}
		var users []string
		for _, pod := range pods {
			users = append(users, pod.Name)
		}
		views = append(views, viewClaim(h, claim, users))
	}
	slices.SortFunc(views, func(a, b Claim) int { return strings.Compare(a.Name, b.Name) })
	return views, nil
}

func viewClaim(h *host.Host, claim *corev1.PersistentVolumeClaim, users []string) Claim {
	id, pv, err := host.ClaimVolume(h.Store.Tx, claim)
	view := Claim{PersistentVolumeClaim: claim, ID: id, Alias: claim.Annotations[objects.DockerNameKey], Users: users}
	switch view.Waiting = policy.OneMachine.WhyClaim(claim, policy.ClaimEvidence{PV: pv}); {
	case view.Waiting != "":
	case err != nil:
		view.Waiting = err.Error()
	case pv != nil:
		view.Waiting = whyVolume(h, id)
	}
	return view
}
