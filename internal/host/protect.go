package host

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Protection is kept in the volume's record, where every way of erasing it looks. A claim's annotation asks for it,
// also before there is a volume. Taking the annotation away lifts nothing.

// AsksForProtection reports whether a claim has the annotation. A value that cannot be read errs on the safe side.
func AsksForProtection(claim *corev1.PersistentVolumeClaim) bool {
	asks, err := volume.BoolOption(claim.Annotations, objects.ProtectedKey, false)
	return asks || err != nil
}

// IsProtected reports whether a claim must not be deleted.
func IsProtected(tx store.Tx, claim *corev1.PersistentVolumeClaim) (bool, error) {
	record, err := RecordOf(tx, claim)
	return AsksForProtection(claim) || record != nil && record.DriverState.Protected, err
}

// CheckUnprotected refuses the deletion of a protected claim, and says how to lift that.
func CheckUnprotected(tx store.Tx, claim *corev1.PersistentVolumeClaim) error {
	protected, err := IsProtected(tx, claim)
	if err != nil || !protected {
		return err
	}
	refusal := volume.ProtectedError(GivenName(claim))
	if claim.Namespace != corev1.NamespaceDefault {
		return fmt.Errorf("%w, with -n %s", refusal, claim.Namespace)
	}
	return refusal
}
