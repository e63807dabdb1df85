package v1

import "github.com/berth-storage/berth/internal/volume"

// IOLimits are the most operations and bytes that each pod may read and write in a second. Zero means no limit.
type IOLimits struct {
	ReadIOPS  int64 `json:"maxReadIops,omitempty"`
	WriteIOPS int64 `json:"maxWriteIops,omitempty"`
	ReadBPS   int64 `json:"maxReadBps,omitempty"`
	WriteBPS  int64 `json:"maxWriteBps,omitempty"`
}

// A LimitsAnswer says what an agent has done with the limits that a volume was to have.
type LimitsAnswer struct {
	// Asked are the limits that this answers.
	Asked IOLimits `json:"asked"`
	// Refusal says why the node cannot enforce them. It is empty if the volume has them.
	Refusal string `json:"refusal,omitempty"`
}

// LimitsAnswerFor returns the answer in a report to just these limits, if it has one. The report may be nil.
func (a *Assignment) LimitsAnswerFor(id volume.ID, limits IOLimits) (LimitsAnswer, bool) {
	answer, found := a.Inventory().IOLimits[id]
	return answer, found && answer.Asked == limits
}
