package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
)

// InCluster reports whether a cluster's agent has this root, running or not, so that its
// persistent volumes belong to objects elsewhere.
func (h *Host) InCluster() bool { return h.store.InCluster() }

// Adopt gives each volume in the pools that has no PV a retained one, and its
// claim back unless one of that name has another volume.
func (h *Host) Adopt(ctx context.Context) error {
	records, failure := h.Node.Adopt(ctx)
	if failure != nil {
		failure = join(failure, errors.New("once that is resolved, run `berth sync --adopt` again"))
	}
	for _, v := range records {
		var made []string
		var note string
		err := h.store.Update(func(tx store.Tx) error {
			if pv, err := pvOf(tx, v.Spec.ID); pv != nil || err != nil {
				return err
			}
			pv, claim := objects.Adopted(v.Spec, v.Facts.Capacity)
			stamp(pv)
			made, pv.Status.Phase = append(made, store.PVs.Subject(pv)), corev1.VolumeReleased
			taken, err := orNil(store.Claims.Get(tx, claim.Namespace, claim.Name))
			switch {
			case err != nil:
				return err
			case v.Spec.Claim == "":
				return store.PVs.Put(tx, pv)
			case taken == nil:
				if v.Growth != nil {
					claim.Spec.Resources.Requests = storage(node.Promised(v))
				}
				stamp(claim)
			case taken.Spec.VolumeName == "" && *taken.Spec.VolumeMode == *pv.Spec.VolumeMode: // applied again, and waiting
				claim = taken
			default:
				note = fmt.Sprintf(
					"%s was made for %s too, which has another volume; it is kept, as Released",
					store.PVs.Subject(pv),
					store.Claims.Subject(taken),
				)
				return store.PVs.Put(tx, pv)
			}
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
			if note != "" {
				h.to.Note(note)
			}
		}
	}
	return join(failure, h.noteUnknownPods())
}

// noteUnknownPods tells the user of the directories that the pods of a lost database have left.
func (h *Host) noteUnknownPods() error {
	dirs, _ := os.ReadDir(filepath.Join(h.cfg.Root, "pods")) // there may be none
	pods, err := store.Pods.List(h.store.Tx)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, pod := range pods {
		known[string(pod.UID)] = true
	}
	for _, dir := range dirs {
		if !known[dir.Name()] {
			h.to.Note(filepath.Join(h.cfg.Root, "pods", dir.Name()) + " is of a pod that is not on record, " +
				"and was left as it is; stop what uses it, unmount what is below it, " +
				"save what you need of its emptyDirs, and remove it")
		}
	}
	return nil
}

// TakeOver gives a copied root the pools and disks of its originals.
func (h *Host) TakeOver(ctx context.Context) error {
	paths, err := h.Node.TakeOver(ctx)
	if err != nil {
		return err
	}
	for _, path := range paths {
		h.to.Note("this root now has the pools and disks that belonged to " + path + "; do not use that root again")
	}
	return nil
}
