package host

import (
	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/store"
)

// Object is the constraint on a pointer to a stored object.
type Object[T any] interface {
	*T
	metav1.Object
}

// GiveIdentity gives a new object its creation time, and a UID unless it has one.
func GiveIdentity(object metav1.Object) {
	if object.GetUID() == "" {
		object.SetUID(types.UID(uuid.NewString()))
	}
	object.SetCreationTimestamp(metav1.Now())
}

// Reread returns an object as the store has it now. It returns nil if the object has gone, or if another of the same
// name has taken its place.
func Reread[T any, P Object[T]](tx store.Tx, table store.Table[T, P], known P) (P, error) {
	now, err := store.OrNil(table.Get(tx, known.GetNamespace(), known.GetName()))
	if now == nil || P(now).GetUID() != known.GetUID() {
		return nil, err
	}
	return now, nil
}

// Edit changes an object as the store has it now, in one transaction. It does nothing if the object has gone.
func Edit[T any, P Object[T]](h *Host, table store.Table[T, P], known P, edit func(tx store.Tx, now P) error) error {
	return h.Store.Update(func(tx store.Tx) error {
		now, err := Reread(tx, table, known)
		if now == nil {
			return err
		}
		if err := edit(tx, now); err != nil {
			return err
		}
		return table.Put(tx, now)
	})
}
