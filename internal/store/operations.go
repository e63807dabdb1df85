package store

import (
	"time"

	"github.com/berth-storage/berth/internal/volume"
)

// An OperationKind is a kind of long work.
type OperationKind string

// The kinds of operation.
const (
	OperationWipe   OperationKind = "wipe"
	OperationClone  OperationKind = "copy"
	OperationExport OperationKind = "export"
	OperationImport OperationKind = "import"
	OperationMove   OperationKind = "move"
	OperationBackup OperationKind = "backup"
)

// An OperationPhase is what an operation was doing when its record was last written.
type OperationPhase string

// The phases. An operation that has succeeded has no record.
const (
	OperationQueued    OperationPhase = "queued" // Too many others of its kind are running.
	OperationRunning   OperationPhase = "running"
	OperationCancelled OperationPhase = "cancelled"
	OperationFailed    OperationPhase = "failed"
)

// An Operation is the journal of long work on a volume. A volume has at most one. Only the holder of the
// volume's OperationLock changes it, except that anybody may set CancelRequested.
type Operation struct {
	Volume volume.ID     `json:"volume"`
	Kind   OperationKind `json:"kind"`
	// UID stays the same while the operation is interrupted and resumed.
	UID     string         `json:"uid"`
	Started time.Time      `json:"started"`
	Phase   OperationPhase `json:"phase"`
	// Exclusive is set if nothing else may be done with the volume while the operation is queued or running.
	Exclusive bool `json:"exclusive,omitempty"`
	// Method is how the work is done, for display. For a wipe it is the wipe method, and otherwise the present step.
	Method string `json:"method,omitempty"`
	// Done is how many of Total bytes are done. For a wipe it is a checkpoint: those need not be done again.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Reads lists the snapshots that must not be deleted while the operation runs.
	Reads []volume.SnapshotID `json:"reads,omitempty"`
	// CancelRequested asks the process that runs the operation to stop it.
	CancelRequested bool `json:"cancelRequested,omitempty"`
	// Problem is why it failed, or what holds it up while it runs.
	Problem string `json:"problem,omitempty"`
}

// Operation reads the record of a volume's operation.
func (t Tx) Operation(id volume.ID) (*Operation, error) {
	const query = "SELECT record FROM operations WHERE id = ?"
	return document[Operation](t, "an operation on volume "+string(id), query, id)
}

// PutOperation writes the record of an operation.
func (t Tx) PutOperation(op *Operation) error {
	return put(t, "REPLACE INTO operations (record, id) VALUES (?, ?)", op, op.Volume)
}

// DeleteOperation removes the record of a volume's operation, if there is one.
func (t Tx) DeleteOperation(id volume.ID) error {
	return t.exec("DELETE FROM operations WHERE id = ?", id)
}
