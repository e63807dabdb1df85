package apply

import (
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// storeSet stores a set in one transaction, if the conditions hold in that transaction, and then tells the user.
func storeSet(h *host.Host, set *manifest.Set, owner volume.Owner, conditions ...precondition) error {
	w := &writer{set: set, owner: owner}
	err := h.Store.Update(func(tx store.Tx) error {
		for _, check := range conditions {
			if err := check(tx); err != nil {
				return err
			}
		}
		w.tx = tx
		return w.write()
	})
	if err != nil {
		return err
	}
	for _, note := range w.notes {
		h.Report.Note(note)
	}
	if owner == volume.OwnerApply {
		for _, c := range w.changes {
			h.Report.Changed(c.subject, c.how)
		}
	}
	return nil
}

// A writer stores one set, and collects what the user is told afterwards.
type writer struct {
	tx      store.Tx
	set     *manifest.Set
	owner   volume.Owner
	changes []change
	notes   []string
}

type change struct{ subject, how string }

// write stores each kind after those that it may refer to.
func (w *writer) write() error {
	if err := upsert(w, store.Secrets, w.set.Secrets, nil); err != nil {
		return err
	}
	if err := upsert(w, store.ConfigMaps, w.set.ConfigMaps, nil); err != nil {
		return err
	}
	if err := upsert(w, store.Classes, w.set.Classes, nil); err != nil {
		return err
	}
	if err := upsert(w, store.PVs, w.set.PVs, w.admitPV); err != nil {
		return err
	}
	if err := upsert(w, store.Claims, w.set.Claims, w.admitClaim); err != nil {
		return err
	}
	return upsert(w, store.Pods, w.set.Pods, w.admitPod)
}

// upsert creates or updates objects of one kind. Admit, which may be nil, sees each object beside its stored version
// or nil, and may refuse or complete it.
func upsert[T any, P host.Object[T]](
	w *writer,
	table store.Table[T, P],
	list []*T,
	admit func(object, old *T) error,
) error {
	for _, object := range list {
		now := P(object)
		old, err := store.OrNil(table.Get(w.tx, now.GetNamespace(), now.GetName()))
		if err != nil {
			return err
		}
		how := "created"
		switch {
		case old == nil:
			host.GiveIdentity(now)
		case P(old).GetDeletionTimestamp() != nil:
			return w.set.Errorf(now, "", "it is being deleted; `berth describe` says what that waits for")
		default:
			how = "configured"
			inheritIdentity(now, P(old))
		}
		if admit != nil {
			if err := admit(object, old); err != nil {
				return err
			}
		}
		if same(object, old) {
			how = "unchanged"
		} else if err := table.Put(w.tx, now); err != nil {
			return err
		}
		w.changes = append(w.changes, change{table.Subject(now), how})
	}
	return nil
}

// inheritIdentity gives the new version of an object what Berth has recorded on the old one.
func inheritIdentity(object, old metav1.Object) {
	object.SetUID(old.GetUID())
	object.SetCreationTimestamp(old.GetCreationTimestamp())
	object.SetOwnerReferences(old.GetOwnerReferences())
	annotations := maps.Clone(old.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, objects.KeyPrefix) })
	if len(annotations) > 0 {
		maps.Copy(annotations, object.GetAnnotations())
		object.SetAnnotations(annotations)
	}
}
