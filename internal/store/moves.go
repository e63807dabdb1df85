package store

import "github.com/berth-storage/berth/internal/volume"

// A MovePhase is how far a move between pools has got. In each, the volume is the copy in its DriverState's pool.
type MovePhase string

// The phases, in their order. A move that is given up goes from either of the first two to MoveRetiring.
const (
	// MoveCopying fills a draft in the new pool.
	MoveCopying MovePhase = "copying"
	// MoveSwitching gives that draft its name. The volume is not used again before this phase has ended.
	MoveSwitching MovePhase = "switching"
	// MoveRetiring takes the name from the spare copy, so that it can never be mistaken for the volume.
	MoveRetiring MovePhase = "retiring"
	// MoveDropping erases the spare copy.
	MoveDropping MovePhase = "dropping"
)

// A Move is the journal of a volume's move to another pool.
type Move struct {
	To    string    `json:"to"`
	Phase MovePhase `json:"phase"`
	// Spare is the pool whose copy is not the volume: the new pool until the switch, and the old one after it.
	Spare string `json:"spare"`
	// Rate is how many bytes may be copied each second, or 0 for any number.
	Rate int64 `json:"rate,omitempty"`
	// Twin is a temporary snapshot that the draft is known to equal, if there is one.
	Twin volume.SnapshotID `json:"twin,omitempty"`
	// DraftStamp identifies the draft as it was then. One that has been lost or replaced since does not equal the twin.
	DraftStamp string `json:"draftStamp,omitempty"`
	// Undisturbed is set when a pass begins on an unused volume, and is cleared before anything changes the volume.
	Undisturbed bool `json:"undisturbed,omitempty"`
	// CaughtUp is set once only the last changes are left to copy.
	CaughtUp bool `json:"caughtUp,omitempty"`
	// Problem is why the last try to go on has failed.
	Problem string `json:"problem,omitempty"`
}

// MoveCanGoOn reports whether the volume has a move that does not wait for the volume's release.
func (v *Volume) MoveCanGoOn() bool {
	return v.Move != nil && (v.Move.Phase != MoveCopying || !v.Move.CaughtUp || len(v.Uses) == 0)
}
