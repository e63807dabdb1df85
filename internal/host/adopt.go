package host

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// InCluster reports whether a cluster's agent has this root, so that its
// persistent volumes belong to objects elsewhere.
func (h *Host) InCluster() bool { return h.store.Locked(store.NodeLock, store.AgentName) }

// Adopt gives each volume in the pools that has no PV a retained one, and its
// claim back unless that name is taken.
func (h *Host) Adopt(ctx context.Context) error {
	records, failure := h.Node.Adopt(ctx)
	for _, v := range records {
		var made []string
		err := h.store.Update(func(tx store.Tx) error {
			if pv, err := pvOf(tx, v.Spec.ID); pv != nil || err != nil {
				return err
			}
			pv, claim := volume.Adopted(v.Spec, v.Facts.Capacity)
			stamp(pv)
			made, pv.Status.Phase = append(made, store.PVs.Subject(pv)), corev1.VolumeReleased
			if taken, err := orNil(store.Claims.Get(tx, claim.Namespace, claim.Name)); err != nil {
				return err
			} else if taken != nil || v.Spec.Claim == "" {
				return store.PVs.Put(tx, pv)
			}
			if v.Growth != nil {
				claim.Spec.Resources.Requests = storage(node.Promised(v))
			}
			stamp(claim)
			if err := marry(tx, claim, pv); err != nil {
				return err
			}
			made = append(made, store.Claims.Subject(claim))
			return store.Claims.Put(tx, claim)
		})
		failure = join(failure, err)
		if err == nil {
			for _, subject := range made {
				h.to.Changed(subject, "adopted")
			}
		}
	}
	dirs, _ := os.ReadDir(filepath.Join(h.cfg.Root, "pods")) // there may be none
	for _, dir := range dirs {
		if pods, err := store.Pods.Mentioning(h.store.Tx, dir.Name()); len(pods) == 0 && err == nil {
			h.to.Note(fmt.Sprintf("%s is of a pod that is not on record, and was left as it is; stop what uses it, unmount what is below it, and remove it",
				filepath.Join(h.cfg.Root, "pods", dir.Name())))
		}
	}
	return failure
}
