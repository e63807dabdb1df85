package reconcile

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file goes on with the moves between pools that have been begun.

// MoveOptions returns the options for a volume's move. The copy that is left over is wiped as the volume would be.
func MoveOptions(h *host.Host, v *store.Volume, rate int64) (node.MoveOptions, error) {
	opts := node.MoveOptions{Pace: h.Pace("volume "+host.NameOf(h.Store.Tx, v), rate)}
	pv, err := host.PVOf(h.Store.Tx, v.Spec.ID)
	if pv == nil {
		return opts, err
	}
	class, err := host.ClassNamed(h.Store.Tx, pv.Spec.StorageClassName)
	if method := policy.OneMachine.WipeBeforeDeletion(pv, class, v.Plan.OnNode); method != "" {
		opts.Wipe = wiper(h, disks.Wipe{PV: pv.Name, Method: method, Reason: "a move has left this copy over"})
	}
	return opts, err
}

// resumeMove takes a volume's move as far as it can go now, and tells the user if the volume has moved.
func resumeMove(ctx context.Context, h *host.Host, id volume.ID) error {
	before, err := store.OrNil(h.Store.Volume(id))
	if before == nil || !before.MoveCanGoOn() {
		return err
	}
	subject := "volume " + host.NameOf(h.Store.Tx, before)
	opts, err := MoveOptions(h, before, 0)
	if err == nil {
		err = h.Node.ResumeMove(ctx, id, opts)
	}
	after, _ := h.Store.Volume(id) // This serves only the report.
	if err == nil && after != nil && after.Move == nil && after.DriverState.Pool == before.Move.To {
		h.Report.Changed(subject, "moved to pool "+before.Move.To)
	}
	return host.About(subject, err)
}

// PlanMove returns what a volume's move needs.
func PlanMove(h *host.Host, v *store.Volume) Agenda {
	if !v.MoveCanGoOn() {
		return Agenda{}
	}
	run := func(ctx context.Context) error { return resumeMove(ctx, h, v.Spec.ID) }
	return Agenda{Tasks: []Task{{node.Subject(v.Spec.ID), store.OperationLock, string(v.Spec.ID), run}}}
}

func resumeMoves(ctx context.Context, h *host.Host) error {
	var a Agenda
	records, err := h.Store.Volumes()
	for _, v := range records {
		a.Add(PlanMove(h, v))
	}
	return host.Join(err, runUnlocked(ctx, h, a.Tasks))
}

// MovingVolumes returns those of a pod's volumes that are being moved.
func MovingVolumes(h *host.Host, pod *corev1.Pod) (ids []volume.ID) {
	records, _ := h.Store.VolumesOfPod(string(pod.UID)) // Releasing the pod reports a failure.
	for _, v := range records {
		if v.Move != nil {
			ids = append(ids, v.Spec.ID)
		}
	}
	return ids
}

// FinishMoves goes on with the moves of volumes that have just been released. A failure is not the release's, so the
// user only gets a note of it.
func FinishMoves(ctx context.Context, h *host.Host, ids []volume.ID) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	err := host.Each(ids, func(id volume.ID) error { return resumeMove(ctx, h, id) })
	if err != nil && ctx.Err() != nil {
		h.Report.Note("a move between pools was interrupted; `berth sync` finishes it")
	} else if err != nil {
		h.Report.Note(err.Error())
	}
}

// FinishQuickMoves is FinishMoves for a caller that gives up on a call which takes long, as Docker and systemd do. The
// daemon goes on with what is left.
func FinishQuickMoves(ctx context.Context, h *host.Host, ids []volume.ID) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	FinishMoves(ctx, h, ids)
}
