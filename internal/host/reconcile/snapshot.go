package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/schedule"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file ties snapshots into the rest: it fills claims from them, shows them to pods, and plans their upkeep.

// PlanSnapshots returns what the machine's snapshots and schedules need.
func PlanSnapshots(h *host.Host) (a Agenda, err error) {
	transient, err := h.Store.TransientSnapshots()
	if err != nil {
		return a, err
	}
	isNoTwin := func(s *store.Snapshot) bool { return s.Phase != store.SnapshotReady || !h.Node.IsTwin(s) }
	if slices.ContainsFunc(transient, isNoTwin) {
		a.Tasks = append(a.Tasks, Task{"snapshots", store.NodeLock, "snapshots", h.Node.FinishSnapshots})
	}
	schedules, err := planSchedules(h)
	a.Add(schedules)
	return a, err
}

// runSchedules runs the schedules that are due.
func runSchedules(ctx context.Context, h *host.Host) error {
	a, err := planSchedules(h)
	return host.Join(err, runUnlocked(ctx, h, a.Tasks))
}

func planSchedules(h *host.Host) (a Agenda, err error) {
	schedules, err := h.Store.Schedules()
	now := time.Now()
	for _, s := range schedules {
		if next := s.Next(now); next.After(now) {
			a.Expiry = Earlier(a.Expiry, next)
			continue
		}
		run := func(ctx context.Context) error { return schedule.Run(ctx, h, s.ID) }
		a.Tasks = append(a.Tasks, Task{host.ScheduleSubject(s), store.NodeLock, schedule.Lock(s.ID), run})
	}
	return a, err
}

// setSource finds the snapshot or the volume from which an order is to be filled.
func setSource(h *host.Host, o *policy.Order) error {
	if o.From.Kind == objects.NoSource {
		return nil
	}
	made, err := store.OrNil(h.Store.Volume(o.Spec.ID))
	if err != nil {
		return err
	} else if made != nil && made.Provision == store.Done && !made.Spec.Source.IsZero() {
		o.Spec = made.Spec // Only the binding is left to do, and the source may have gone since.
		return nil
	}
	original, err := h.FindOriginal(o.Claim.Namespace, o.From)
	if errors.Is(err, volume.ErrNotFound) {
		return host.Waitingf("it waits for its source: %w", err)
	} else if err != nil {
		return err
	}
	o.Spec.Source = original.Source
	o.Inherit(original.Spec, original.Pool)
	return nil
}

// mountSnapshot gives a pod a read-only view of the snapshot that it names in place of a claim.
func mountSnapshot(ctx context.Context, h *host.Host, pod *corev1.Pod, v *corev1.Volume, use volume.Use) error {
	var view objects.Source
	made, err := store.OrNil(h.Store.Volume(volume.InlineID(use.Pod, v.Name)))
	if err != nil {
		return err
	} else if made != nil && made.Served { // The snapshot may have been deleted since.
		view.Spec = made.Spec
	} else if s, err := host.FindSnapshot(h.Store.Tx, pod.Namespace, objects.ClaimName(pod, v)); err == nil {
		if s.Of, err = host.AsItIsNow(h.Store.Tx, s.Of); err != nil {
			return err
		}
		view.Spec = policy.ViewOf(&s.Snapshot, use.Pod, v.Name)
	} else if errors.Is(err, volume.ErrNotFound) {
		return host.Waitingf("%w", err)
	} else {
		return err
	}
	if err := checkVolumeMode(pod, v.Name, view.Block); err != nil {
		return err
	}
	view.Secret = objects.SecretAt(view.KeySecret)
	return publish(ctx, h, pod, v, view, use)
}

// adoptSnapshots puts the snapshots on record that only the pools know.
func adoptSnapshots(ctx context.Context, h *host.Host) error {
	adopted, err := h.Node.AdoptSnapshots(ctx)
	scheduled := false
	for _, s := range adopted {
		if s.Usable() {
			h.Report.Changed(host.SnapshotSubject(s), "adopted")
		}
		scheduled = scheduled || s.Schedule != ""
	}
	if scheduled {
		h.Report.Note("the pools do not record schedules; set those again with `berth snapshot schedule`")
	}
	if err != nil {
		return fmt.Errorf("not all snapshots were adopted: %w", err)
	}
	return nil
}
