package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// importClaim carries out the task Import. It only ever reads the directory.
//
// Berth cannot keep pods from another provisioner's volume while it is copied. So it looks once more in the step Seal,
// when the old claim can get no pod any more, and copies again if anything has changed.
func (t *transfer) importClaim(ctx context.Context) (err error) {
	if len(t.Volumes) != 1 {
		return errors.New("it does not name one volume")
	}
	switch v := t.Volumes[0]; {
	case t.status.Reached == t.Epoch, t.Step == berthv1.StepSwitch, t.Step == berthv1.StepRelease:
	case t.Step == berthv1.StepCopy, t.Step == berthv1.StepSeal:
		err = t.copyDirectory(ctx, v)
		t.status.Refused = errors.Is(err, volume.ErrInvalid) || errors.Is(err, fs.ErrNotExist)
	case t.Step == berthv1.StepUndo:
		err = t.dropImported(ctx, v.ID, "its import was given up")
	default:
		err = errUnknownStep
	}
	if err == nil {
		t.status.Reached = t.Epoch
	}
	return err
}

// dropImported deletes the volume of an import. Its id is the import's own, and it has no PV before the step Switch.
func (t *transfer) dropImported(ctx context.Context, id volume.ID, reason string) error {
	if err := t.m.Reconcile(ctx, id, node.ReconcileOptions{}); err != nil { // This removes one that is half filled.
		return err
	}
	return t.m.Delete(ctx, node.ByID(id), node.DeleteOptions{Reason: reason, Wipe: t.wipeFor(id)})
}

func (t *transfer) copyDirectory(ctx context.Context, v berthv1.TransferVolume) error {
	var source *mount.Tree
	if err := t.onHost(func() (err error) {
		if info, err := os.Stat(v.Path); err != nil {
			return err
		} else if !info.IsDir() {
			return volume.Errorf(volume.ErrInvalid, "%s is not a directory, and only directories are imported", v.Path)
		}
		source, err = mount.Clone(unix.AT_FDCWD, v.Path)
		return err
	}); err != nil {
		return err
	}
	defer source.Close()
	stamp, err := tree.Stamp(ctx, source.Path())
	if err != nil {
		return err
	}
	made, err := store.OrNil(t.m.Store.Volume(v.ID))
	if isCurrent := made != nil && made.Provision == store.Done && stamp == t.status.Stamp; isCurrent || err != nil {
		return err
	}
	t.status.Stamp = ""
	if err := t.dropImported(ctx, v.ID, "it may not equal the directory that it was imported from"); err != nil {
		return err
	}
	spec := api.SpecFromV1(v.VolumeSpec)
	if _, err := t.m.Inspect.PlanNewVolume(ctx, spec, v.Wipe); err != nil {
		return err
	}
	show := t.progressOf(ctx, t.assignment)
	arrival := node.Arrival{Spec: spec, Pace: node.Pace{Rate: t.transferRate}}
	arrival.Progress = func(_ string, done, total int64) { show(node.Sending, done, total) }
	arrival.Commit = func(_ store.Tx, made *store.Volume) error {
		t.status.Capacity = made.DriverState.Capacity
		return nil
	}
	if err = t.m.CopyIn(ctx, arrival, source.Path()); err == nil {
		t.status.Stamp = stamp
	} else if errors.Is(err, volume.ErrTooSmall) {
		if size, sizeErr := tree.Size(source.Path()); sizeErr == nil {
			err = fmt.Errorf("%w (they take %s, and a filesystem needs some room of its own)", err,
				volume.FormatSize(size))
		}
	}
	return err
}
