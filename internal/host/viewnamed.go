package host

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/store"
)

// This file has the views of the objects that have one name. Each costs the same however many objects there are.

// PodsCalled lists the pod of that name, if there is one.
func (h *Host) PodsCalled(namespace, name string) ([]PodView, error) {
	pod, err := orNil(store.Pods.Get(h.store.Tx, namespace, name))
	if pod == nil {
		return nil, err
	}
	view, err := h.viewPod(pod)
	return []PodView{view}, err
}

// ClaimsCalled lists the claims of a namespace that have that name, either as their own or in Docker or Podman.
func (h *Host) ClaimsCalled(namespace, name string) ([]ClaimView, error) {
	claims, err := store.Claims.Named(h.store.Tx, namespace, name)
	if err != nil {
		return nil, err
	}
	aliased, err := h.store.ClaimsWithDockerName(name)
	if err != nil {
		return nil, err
	}
	for _, claim := range aliased {
		if claim.Namespace == namespace && claim.Name != name {
			claims = append(claims, claim)
		}
	}
	var views []ClaimView
	for _, claim := range claims {
		pods, err := usersOf(h.store.Tx, claim)
		if err != nil {
			return nil, err
		}
		var users []string
		for _, pod := range pods {
			users = append(users, pod.Name)
		}
		views = append(views, h.viewClaim(claim, users))
	}
	slices.SortFunc(views, func(a, b ClaimView) int { return strings.Compare(a.Name, b.Name) })
	return views, nil
}

// PVsCalled lists the PersistentVolume of that name, if there is one.
func (h *Host) PVsCalled(name string) ([]PVView, error) {
	pv, err := orNil(store.PVs.Get(h.store.Tx, "", name))
	if pv == nil {
		return nil, err
	}
	return []PVView{h.viewPV(pv)}, nil
}

// SecretsCalled lists the Secret of that name, if there is one.
func (h *Host) SecretsCalled(namespace, name string) ([]*corev1.Secret, error) {
	return store.Secrets.Named(h.store.Tx, namespace, name)
}
