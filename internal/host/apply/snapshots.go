package apply

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/snapshot"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what snapshots and sources add to applying a set, and to creating a named volume.

// takeSnapshots takes those of a stored set's snapshots that do not exist. It first binds the claims from which they,
// or other claims of the set, are made.
func takeSnapshots(ctx context.Context, h *host.Host, set *manifest.Set) (failure error) {
	bind := func(namespace, name string) {
		claim, _ := store.Claims.Get(h.Store.Tx, namespace, name) // What needs the claim says what is wrong with it.
		if claim != nil && claim.Status.Phase != corev1.ClaimBound {
			h.NoteStoreFailure(reconcile.Claim(ctx, h, claim))
		}
	}
	for _, s := range set.Snapshots {
		claim := *s.Spec.Source.PersistentVolumeClaimName
		bind(s.Namespace, claim)
		err := snapshot.Ensure(ctx, h, s.Namespace, claim, s.Name)
		failure = host.Join(failure, host.About(store.Subject(s.Kind, s.Namespace, s.Name), err))
	}
	for _, claim := range set.Claims {
		if from := objects.DataSourceOf(&claim.Spec); from.Kind == objects.FromClaim {
			bind(claim.Namespace, from.Name)
		}
	}
	return failure
}

// keepSource lets the file of a bound claim leave its source out, since that has served its purpose. It also lets the
// file name one if the claim was adopted, and so has forgotten the source that its volume had.
func (w *writer) keepSource(claim, old *corev1.PersistentVolumeClaim) error {
	record, err := host.RecordOf(w.tx, old)
	forgotten := old.Spec.DataSource == nil && record != nil && !record.Spec.Source.IsZero()
	if claim.Spec.DataSource == nil || forgotten {
		claim.Spec.DataSource = old.Spec.DataSource
	}
	return err
}

// CopyOf makes the volume start with the contents of another volume, or of a snapshot VOLUME@NAME. It gets the size,
// the class and the mode of that source, unless it has its own.
func (n *NamedVolume) CopyOf(h *host.Host, source string) error {
	from := objects.DataSource{Kind: objects.FromClaim, Name: source}
	if host.IsSnapshotName(source) {
		from.Kind = objects.FromSnapshot
	}
	original, err := h.FindOriginal(cmp.Or(n.Namespace, corev1.NamespaceDefault), from)
	if err != nil {
		return err
	}
	for _, key := range []string{volume.OptionUID, volume.OptionGID, volume.OptionMode} {
		if _, given := n.Parameters[key]; given && original.Pool != "" {
			return volume.Errorf(volume.ErrInvalid, "a copy has the owner and the mode of its source, "+
				"so it takes no %s", key)
		}
	}
	n.source = objects.NewDataSource(from.Kind, source)
	n.Size, n.Block = cmp.Or(n.Size, original.Capacity), n.Block || original.Spec.Block
	class, err := host.ClassNamed(h.Store.Tx, original.Spec.Class)
	if class != nil && n.Class == nil && !class.WaitsForPod { // A copy is of this moment, and cannot wait for a pod.
		n.Class = &class.Name
	}
	return err
}

// describeSource says what a claim was made from.
func describeSource(claim *corev1.PersistentVolumeClaim) string {
	if from := objects.DataSourceOf(&claim.Spec); from.Kind != objects.NoSource {
		return fmt.Sprintf("it was made from %s", from.Name)
	}
	return "it was not made from that source"
}
