package agent

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	// reportEvery catches what no watch shows, such as others filling a pool's disk.
	reportEvery = time.Minute
	// gather makes one report of a burst of changes.
	gather = 500 * time.Millisecond
)

func (a *agent) refresh() {
	if a.client != nil {
		a.tasks.AddAfter(api.ReportName(a.m.Config.NodeName), gather)
	}
}

func (a *agent) watchNode(ctx context.Context) error {
	if err := a.m.Inspect.WatchPools(ctx, a.refresh); err != nil {
		return err
	}
	if err := disks.Watch(ctx, a.m.Config.Discovery, a.refresh); err != nil {
		return err
	}
	return a.m.Drivers.Watch(ctx, a.refresh)
}

// report tells the controller what the node has, if that has changed.
func (a *agent) report(ctx context.Context, job *berthv1.Assignment) error {
	a.tasks.AddAfter(job.Name, reportEvery)
	inventory := &berthv1.Inventory{}
	pools, err := a.m.Inspect.Pools()
	if err != nil {
		return err
	}
	for _, p := range pools {
		p.Free = coarse(p.Free)
		inventory.Pools = append(inventory.Pools, berthv1.Pool{
			Name: p.Name, Path: p.Path, Total: p.Total, Free: p.Free, Volumes: len(p.Volumes), Problem: p.Problem,
		})
	}
	// A driver whose init hangs must not hold up the report.
	listing, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, d := range a.m.Drivers.List(listing) {
		inventory.Drivers = append(inventory.Drivers, berthv1.Driver{
			Name:         d.Name,
			Pooled:       d.Pooled,
			Attaches:     d.MayAttach(),
			RemoteDetach: d.RemoteDetach,
			Problem:      d.Problem,
		})
	}
	job, found, err := a.survey(ctx)
	if err != nil {
		return err
	} else if job.Spec.CheckUnderstood() != nil { // The change to the spec queues it again, to be refused.
		return errOver
	}
	for _, d := range found {
		inventory.Disks = append(inventory.Disks, api.DiskToV1(d))
	}
	if inventory.Unconfirmed, err = a.unconfirmed(job); err != nil {
		return err
	}
	inventory.Faults, inventory.Homes = a.faults(job), a.homes(job)
	status := berthv1.ReportStatus{Features: berthv1.AllFeatures(), Inventory: inventory}
	if job.Outcome() == berthv1.Done && reflect.DeepEqual(job.Status.ReportStatus, status) {
		return nil
	}
	return a.answer(ctx, job, nil, func(s *berthv1.Status) { s.ReportStatus = status })
}

// coarse rounds down by less than 1%, so that each log line on a pool's disk is not news.
func coarse(bytes int64) int64 {
	unit := int64(1)
	for bytes/unit >= 256 {
		unit *= 2
	}
	return bytes / unit * unit
}

// survey scans the discovery directories, and puts on record which disks are bound.
// It returns the report that it went by.
func (a *agent) survey(ctx context.Context) (*berthv1.Assignment, []disks.Disk, error) {
	a.reporting.Lock()
	defer a.reporting.Unlock()
	job := a.assignments.Get(api.ReportName(a.m.Config.NodeName))
	if job == nil {
		return nil, nil, errOver
	}
	bound := func(name string) bool { return slices.Contains(job.Spec.Bound, name) }
	found, err := a.disks.Scan(ctx, bound)
	for _, d := range found {
		if err == nil && d.Device && d.Name != "" {
			err = a.disks.SetBound(d.Path, d.Name, bound(d.Name))
		} else if err == nil && !bound(d.Name) {
			_ = a.onHost(func() error { d.Tidy(); return nil }) // the disk is of use without that
		}
	}
	return job, found, err
}

// wipe empties a local volume, which kubelet mounted without Berth.
func (a *agent) wipe(ctx context.Context, op *operation.Operation, v *berthv1.Volume) error {
	path := v.Options["path"]
	if v.Discovered {
		job, found, err := a.survey(ctx)
		if err != nil {
			return err
		} else if slices.Contains(job.Spec.Bound, v.PV) {
			return volume.Errorf(volume.ErrInUse, "%s is still listed as bound", path)
		}
		// A disk's name comes from its drive's id, so it follows the drive.
		i := slices.IndexFunc(
			found,
			func(d disks.Disk) bool { return d.Name == v.PV && d.Capacity > 0 && d.Drive == v.Drive },
		)
		if i < 0 {
			return volume.Errorf(
				volume.ErrRefused,
				"the disk that was at %s is not there now, and nothing else is wiped in its place",
				path,
			)
		}
		path = found[i].Path
	}
	return a.onHost(func() error {
		if err := a.checkWipeTarget(v, path); err != nil {
			return err
		}
		if err := a.disks.Guard(path, v.Neighbours); errors.Is(err, volume.ErrRefused) {
			return fmt.Errorf(
				"%w; once that has changed, `kubectl delete assignment %s` has it judged anew",
				err,
				api.AssignmentName(berthv1.Wipe, v.ID, a.m.Config.NodeName),
			)
		} else if err != nil {
			return err
		}
		if err := disks.Unmounted(path); err != nil {
			return err
		}
		reason := "the controller assigned the wipe of the released PV"
		return a.disks.Wipe(ctx, op, disks.Wipe{Path: path, PV: v.PV, Method: v.Wipe, Reason: reason})
	})
}
