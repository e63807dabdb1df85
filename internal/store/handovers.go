package store

import "github.com/berth-storage/berth/internal/volume"

// A HandoverID names one try at copying some volumes or snapshots from one node to another.
type HandoverID string

// A Seal says how far a volume that is leaving its node has been closed.
type Seal string

// The seals, in their order.
const (
	Unsealed Seal = ""
	// Closing admits no new use, while those that it has go on.
	Closing Seal = "closing"
	// Final is for a volume that is down and unused. Nothing changes it any more.
	Final Seal = "final"
	// HandedOver is for a volume of which the other node's copy has taken the place, so that it may be erased here.
	HandedOver Seal = "handedOver"
)

// A Departure is the journal of a volume's move, on the node that it leaves.
type Departure struct {
	ID HandoverID `json:"id"`
	// To is the other node.
	To   string `json:"to"`
	Seal Seal   `json:"seal,omitempty"`
	// Epoch tells one sealing from the next, since the volume may have been written to in between.
	Epoch int64 `json:"epoch,omitempty"`
}

// An Arrival is the journal of a volume's move, on the node that it comes to. Nothing can use the volume meanwhile.
type Arrival struct {
	ID HandoverID `json:"id"`
	// Order identifies the order under which the rest of this record was written.
	Order string `json:"order,omitempty"`
	// From is the other node.
	From string `json:"from"`
	// Pool has the draft.
	Pool string `json:"pool"`
	// Twin is a snapshot on the other node that the draft equals. FinalAt is the epoch of a final seal under which it
	// equals the volume itself. Both are cleared before the draft is written to, and at most one is set.
	Twin    volume.SnapshotID `json:"twin,omitempty"`
	FinalAt int64             `json:"finalAt,omitempty"`
	// DraftStamp identifies the draft as it was then.
	DraftStamp string       `json:"draftStamp,omitempty"`
	Shape      volume.Shape `json:"shape"`
	// Committing is set before the draft is given the volume's name.
	Committing bool `json:"committing,omitempty"`
}
