package node

import (
	"context"
	"io"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has what the two nodes of a handover say to each other.
//
// The receiver asks, and works in rounds. In each it brings its draft up to date, flushes it, reads back what it wrote,
// and has the sender check that. The sender finds the changes from a twin, which is a snapshot that the draft is known
// to equal. Without one it compares its data with the receiver's summary. So a round can begin with whatever an
// interrupted one has left, and never sends what the receiver has.

// A Handover is one try at copying some volumes or snapshots from one node to another.
type Handover struct {
	ID store.HandoverID
	// Peer is the other node.
	Peer      string
	Volumes   []volume.Spec
	Snapshots []HandedSnapshot
	// KeepsSource is set if the sender keeps what it sends.
	KeepsSource bool
	// WipeFor, if set, returns the wipe for the copy of a volume that is left over, or nil.
	WipeFor func(volume.ID) Wipe
}

// A HandedSnapshot is a snapshot of a handover. The oldest come first.
type HandedSnapshot struct {
	ID volume.SnapshotID
	// Of, if set, is a volume of which the sender takes this snapshot, just for the handover.
	Of volume.ID
	// As is the snapshot's id on the receiver, and Pool the pool that holds it there.
	As   volume.SnapshotID
	Pool string
}

func (h Handover) wipeFor(id volume.ID) Wipe {
	if h.WipeFor == nil {
		return nil
	}
	return h.WipeFor(id)
}

// A Part names contents on the sender.
type Part struct {
	// Volume is empty for a snapshot that is handed over itself.
	Volume volume.ID `json:"volume,omitempty"`
	// Snapshot is empty for the volume as it is now.
	Snapshot volume.SnapshotID `json:"snapshot,omitempty"`
	// Since, if set, is a snapshot whose contents the receiver has.
	Since volume.SnapshotID `json:"since,omitempty"`
	// FinalAt, if set, asks for the volume only once it is under the final seal of that epoch.
	FinalAt int64 `json:"finalAt,omitempty"`
}

// An Offer says what the sender will send in the next round.
type Offer struct {
	// Part is what to ask for. Its FinalAt is 0 if the volume is not under that seal yet, and the offer is then empty.
	Part Part `json:"part"`
	// These describe a volume. Capacity and Growth are as in its journal.
	Shape    volume.Shape  `json:"shape"`
	Capacity int64         `json:"capacity,omitempty"`
	Growth   *store.Growth `json:"growth,omitempty"`
	// Snapshot describes a snapshot that is handed over itself. Of the shape, only the image's size is then set.
	Snapshot *volume.Snapshot `json:"snapshot,omitempty"`
}

// A Peer is the sender of a handover, as its receiver reaches it.
type Peer interface {
	Offer(ctx context.Context, wanted Part) (Offer, error)
	// Changes returns a stream. The summary is nil if the part has a Since.
	Changes(ctx context.Context, p Part, summary io.Reader) (io.ReadCloser, error)
	// Verify fails unless the part has what the summary describes.
	Verify(ctx context.Context, p Part, summary io.Reader) error
}

// sealAllows reports whether a step may be taken on a volume that may be leaving the node.
func (j *job) sealAllows(s step) bool {
	if j.Departure == nil || j.Departure.Seal == store.Unsealed || j.Departure.Seal == store.Closing {
		return true
	}
	return s.readOnly() || s == stepMove || s == stepDelete && j.Departure.Seal == store.HandedOver
}

func (j *job) errLeaving() error {
	return volume.Errorf(volume.ErrInUse, "volume %s is being moved to node %s", j.Spec.ID, j.Departure.To)
}

func (j *job) errArriving() error {
	return volume.Errorf(volume.ErrInUse, "volume %s is still being moved here from node %s", j.Spec.ID, j.Arrival.From)
}

// dropProvisional deletes a snapshot if it exists only for a handover.
func (m *Manager) dropProvisional(ctx context.Context, id volume.SnapshotID, handover store.HandoverID) error {
	return m.withSnapshot(ctx, id, func(s *store.Snapshot) error {
		if s.Handover != handover {
			return nil
		} else if s.Provisional {
			return m.destroySnapshot(ctx, s, "it was only for a copy between nodes, which has ended")
		}
		s.Handover = ""
		return m.Store.PutSnapshot(s)
	})
}
