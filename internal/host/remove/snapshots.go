package remove

import (
	"context"
	"fmt"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/snapshot"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A SnapshotFate says what becomes of the snapshots of a volume that is deleted.
type SnapshotFate int

// The fates.
const (
	// KeepSnapshots is what deleting a claim does, as on a cluster.
	KeepSnapshots SnapshotFate = iota
	// RefuseIfSnapshots leaves the volume too.
	RefuseIfSnapshots
	DeleteSnapshots
)

// check refuses the deletion of a volume that has snapshots, if the user has not said what becomes of them, or if they
// are to go too and cannot.
func (fate SnapshotFate) check(h *host.Host, name string, id volume.ID) error {
	if fate == KeepSnapshots {
		return nil
	}
	snapshots, err := host.SnapshotsOfVolume(h.Store.Tx, id)
	if len(snapshots) == 0 {
		return err
	} else if fate == DeleteSnapshots {
		return host.About("volume "+name+" was not deleted", h.Node.CheckNoSnapshotIsRead(id))
	}
	return volume.Errorf(volume.ErrInUse, "volume %s has %s, and was not deleted; add --with-snapshots to delete "+
		"all, or --keep-snapshots to delete only the volume", name, countSnapshots(snapshots))
}

// apply is called once a volume has gone, so that no snapshot is lost to a deletion that is refused.
func (fate SnapshotFate) apply(ctx context.Context, h *host.Host, name string, id volume.ID) error {
	snapshots, err := host.SnapshotsOfVolume(h.Store.Tx, id)
	if len(snapshots) > 0 && fate != DeleteSnapshots {
		h.Report.Changed("volume "+name, "leaves "+countSnapshots(snapshots)+"; `berth snapshot rm` deletes those")
		return nil
	}
	for _, s := range snapshots {
		err = host.Join(err, snapshot.Delete(ctx, h, s, "its volume was deleted with --with-snapshots"))
	}
	return err
}

func countSnapshots(snapshots []*store.Snapshot) string {
	newest := host.SnapshotName(snapshots[len(snapshots)-1])
	if len(snapshots) == 1 {
		return "the snapshot " + newest
	}
	return fmt.Sprintf("%d snapshots, such as %s", len(snapshots), newest)
}

// deleteSnapshotsOfSet deletes the snapshots that a set's VolumeSnapshots stand for.
func deleteSnapshotsOfSet(ctx context.Context, h *host.Host, set *manifest.Set, force bool) (failure error) {
	for _, object := range set.Snapshots {
		name := *object.Spec.Source.PersistentVolumeClaimName + "@" + object.Name
		found, err := host.SnapshotsCalled(h.Store.Tx, object.Namespace, name)
		if len(found) > 0 {
			err = snapshot.Remove(ctx, h, object.Namespace, []string{name}, force)
		} else if err == nil {
			h.Report.Note("snapshot " + name + " does not exist")
		}
		failure = host.Join(failure, err)
	}
	return failure
}
