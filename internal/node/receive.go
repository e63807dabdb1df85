package node

import (
	"context"
	"fmt"
	"io"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the rounds in which the receiver of a handover fills its drafts.

// A Receiver is the node that the volumes or the snapshots of a handover come to.
type Receiver struct {
	Manager *Manager
	Handover
	// Order identifies the order that it works for. Epochs mean nothing under another, even of the same handover.
	Order string
}

// A Round is the result of bringing all of a handover's drafts up to date once.
type Round struct {
	// Bytes is how much data was sent.
	Bytes int64
	// Final is set if every draft now equals its volume under the final seal that was asked for.
	Final bool
}

// Round makes one round. With an epoch other than 0 it makes the last one, and copies no volume that is not under the
// final seal of that epoch.
func (r *Receiver) Round(ctx context.Context, from Peer, finalAt int64) (Round, error) {
	round := Round{Final: finalAt != 0}
	for i := range r.Snapshots {
		if err := r.receiveSnapshot(ctx, from, i, &round); err != nil {
			return round, err
		}
	}
	for _, spec := range r.Volumes {
		if err := r.receiveVolume(ctx, from, spec, finalAt, &round); err != nil {
			return round, r.Manager.explainFull(pool.NameFor(spec), err)
		} else if finalAt != 0 && !round.Final {
			break
		}
	}
	return round, nil
}

func (r *Receiver) receiveVolume(ctx context.Context, from Peer, spec volume.Spec, finalAt int64, round *Round) error {
	v, err := r.begin(ctx, spec)
	if err != nil || finalAt != 0 && v.Arrival.FinalAt == finalAt {
		return err
	}
	d, err := copier[volume.Mover](r.Manager, v.Plan.Driver)
	if err != nil {
		return err
	}
	before := *v.Arrival
	offer, err := from.Offer(ctx, Part{Volume: spec.ID, Since: before.Twin, FinalAt: finalAt})
	if notSealedYet := offer.Part.FinalAt != finalAt; err != nil || notSealedYet {
		round.Final = false
		return err
	}
	part, shape := offer.Part, offer.Shape
	sameForm := pool.LayoutOf(shape.Spec) == pool.LayoutOf(spec) && (shape.Spec.Encrypted() || !spec.Encrypted())
	if shape.Spec.ID != spec.ID || shape.Spec.Pod != nil || !sameForm {
		return volume.Errorf(
			volume.ErrInvalid,
			"what node %s has as volume %s is not what its PV describes",
			r.Peer,
			spec.ID,
		)
	}
	if err := r.update(ctx, spec.ID, func(j *job) error {
		j.Arrival.Twin, j.Arrival.FinalAt = "", 0
		return nil
	}); err != nil {
		return err
	}
	draft, err := d.PrepareMove(ctx, r.Manager.unlocked(v), before.Pool, shape)
	if err != nil {
		return err
	}
	if part.Since != before.Twin || stampOf(draft.Path) != before.DraftStamp {
		part.Since = ""
	}
	touched, err := r.pull(ctx, from, part, draft, before.Pool, round)
	if err == nil {
		err = d.FlushMove(r.Manager.unlocked(v), before.Pool, shape)
	}
	// A copy of a volume that is being written to is only the start of the next, which compares all of it.
	if isMixture := part.Snapshot == "" && finalAt == 0; err != nil || isMixture {
		return err
	}
	if err := readBack(ctx, from, part, draft, touched); err != nil {
		return err
	}
	return r.update(ctx, spec.ID, func(j *job) error {
		j.Arrival.Twin, j.Arrival.FinalAt, j.Arrival.DraftStamp = part.Snapshot, finalAt, stampOf(draft.Path)
		j.Arrival.Shape, j.DriverState.Capacity, j.Growth = shape, offer.Capacity, offer.Growth
		return nil
	})
}

// summarize returns the summary of a draft while that is being read, and a function that ends the reading.
func summarize(ctx context.Context, draft volume.Draft, only *stream.Touched) (summary io.Reader, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		writer.CloseWithError(stream.Summarize(ctx, writer, draft.Path, only))
	}()
	return reader, func() {
		cancel()
		_ = reader.Close()
		<-ended
	}
}

// pull makes a draft in the named pool equal to a part. It does not flush it.
func (r *Receiver) pull(
	ctx context.Context, from Peer, p Part, draft volume.Draft, poolName string, round *Round,
) (*stream.Touched, error) {
	var summary io.Reader
	if p.Since == "" {
		var stop func()
		summary, stop = summarize(ctx, draft, nil)
		defer stop()
	}
	changes, err := from.Changes(ctx, p, summary)
	if err != nil {
		return nil, err
	}
	defer changes.Close()
	reader, err := stream.NewReader(changes)
	if err != nil {
		return nil, err
	}
	if size, err := imageSizeAt(draft.Path); err != nil {
		return nil, err
	} else if size != 0 && size != reader.Header.Size {
		return nil, volume.Errorf(volume.ErrConflict, "it has just grown")
	}
	err = reader.Apply(ctx, draft.Path, r.Manager.rationed(func(done, _ int64) error {
		round.Bytes += done
		return nil
	}, draft, poolName))
	return reader.Touched, err
}

// readBack has the sender check what has been written to a draft, as that is read from the disk.
func readBack(ctx context.Context, from Peer, p Part, draft volume.Draft, touched *stream.Touched) error {
	summary, stop := summarize(ctx, draft, touched)
	defer stop()
	if err := from.Verify(ctx, p, summary); err != nil {
		return fmt.Errorf("its copy could not be verified: %w", err)
	}
	return nil
}

// receiveSnapshot copies one of the snapshots, unless that has been done. If an earlier one is of the same volume, it
// copies only the changes since that, so that the two share their blocks here too.
func (r *Receiver) receiveSnapshot(ctx context.Context, from Peer, index int, round *Round) error {
	m, each := r.Manager, r.Snapshots[index]
	earlierTry, err := store.OrNil(m.findInAnyPhase(ctx, each.As))
	switch {
	case err != nil:
		return err
	case earlierTry != nil && earlierTry.Handover != r.ID:
		return volume.Errorf(volume.ErrConflict, "this node has snapshot %s already", each.As)
	case earlierTry != nil && earlierTry.Phase == store.SnapshotReady:
		return nil
	}
	offer, err := from.Offer(ctx, Part{Snapshot: each.ID})
	if err != nil {
		return err
	} else if offer.Snapshot == nil {
		return volume.Errorf(volume.ErrInvalid, "node %s has not described snapshot %s", r.Peer, each.ID)
	}
	s := &store.Snapshot{Snapshot: *offer.Snapshot, Phase: store.SnapshotTaking, Handover: r.ID, Provisional: true}
	s.ID, s.Pool, s.Origin, s.TemporaryFor = each.As, each.Pool, offer.Snapshot.Identity(), ""
	plan, err := m.Drivers.PlanFound(ctx, pool.Found{Record: pool.Record{Spec: volume.Spec{Options: s.Of.Options}}})
	if err != nil {
		return err
	}
	s.Driver = plan.Driver
	d, err := copier[volume.Copier](m, s.Driver)
	if err != nil {
		return err
	}
	base, since := r.baseFor(ctx, index, s)
	contents := volume.Contents{
		ImageSize: offer.Shape.ImageSize,
		MostBytes: 2 * stream.TreeSize(s.Capacity),
		Resume:    true,
	}
	contents.Write = func(draft volume.Draft) error {
		part := Part{Snapshot: each.ID}
		if !draft.Resumed {
			part.Since = since
		}
		touched, err := r.pull(ctx, from, part, draft, s.Pool, round)
		if err == nil {
			err = durable.SyncFilesystem(draft.Path)
		}
		if err == nil {
			err = readBack(ctx, from, part, draft, touched)
		}
		return err
	}
	return m.resumeSnapshot(ctx, d, s, func() error { return d.ReceiveSnapshot(ctx, &s.Snapshot, base, contents) })
}

// baseFor returns the newest earlier snapshot of the same volume that has arrived, with its id on the sender.
func (r *Receiver) baseFor(ctx context.Context, index int, s *store.Snapshot) (*volume.Snapshot, volume.SnapshotID) {
	for i := index - 1; i >= 0; i-- {
		earlier, err := r.Manager.FindSnapshot(ctx, r.Snapshots[i].As) // Without it, more is sent.
		if err == nil && earlier.Of.ID == s.Of.ID && earlier.Pool == s.Pool && earlier.Capacity <= s.Capacity {
			return &earlier.Snapshot, r.Snapshots[i].ID
		}
	}
	return nil, ""
}

// resumeSnapshot puts a snapshot on record while its driver writes it. After a failure it leaves both for the next try.
func (m *Manager) resumeSnapshot(ctx context.Context, d volume.Copier, s *store.Snapshot, write func() error) error {
	held, err := m.Store.Lock(ctx, store.SnapshotLock, string(s.ID))
	if err != nil {
		return err
	}
	defer held.Release()
	if err := m.Store.PutSnapshot(s); err != nil {
		return err
	}
	if _, err := d.FindSnapshot(&s.Snapshot); err == nil { // The last try ended just before its record was written.
		if err := d.DeleteSnapshot(ctx, &s.Snapshot); err != nil {
			return err
		}
	}
	if err := write(); err != nil {
		return fmt.Errorf("snapshot %s: %w", s.Name, m.explainFull(s.Pool, err))
	}
	s.Phase = store.SnapshotReady
	return m.Store.PutSnapshot(s)
}
