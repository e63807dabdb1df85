package volume

import (
	"context"
	"fmt"
	"slices"
)

// A Fault is something that is wrong with a volume. Its message says what to do.
type Fault struct {
	Reason  FaultReason `json:"reason"`
	Message string      `json:"message"`
}

// A FaultReason is a kind of fault. It is also the reason of the event that reports it.
type FaultReason string

// The faults with which a mounted volume no longer works.
const (
	FaultNoAnswer       FaultReason = "NoAnswer"
	FaultDisconnected   FaultReason = "Disconnected" // It has lost its FUSE daemon, server or device.
	FaultShutDown       FaultReason = "FilesystemShutDown"
	FaultForcedReadOnly FaultReason = "ForcedReadOnly"
	FaultImageDeleted   FaultReason = "ImageDeleted"
	FaultImageReplaced  FaultReason = "ImageReplaced"
)

// The other faults.
const (
	FaultMissing      FaultReason = "StorageMissing"
	FaultPartlyErased FaultReason = "PartlyErased"
	FaultErrors       FaultReason = "FilesystemErrors"
	FaultShrunk       FaultReason = "SmallerThanPromised"
	FaultNotReserved  FaultReason = "NotReserved"
	FaultNotLimited   FaultReason = "NotLimited"
	FaultIONotLimited FaultReason = "IOLimitNotEnforced"
	FaultKeyMissing   FaultReason = "KeyFileMissing"
	FaultFull         FaultReason = "Full"
	FaultOutOfInodes  FaultReason = "OutOfInodes"
	FaultPoolFull     FaultReason = "PoolFull"
)

// Broken reports whether a mounted volume with this fault no longer works.
func (r FaultReason) Broken() bool {
	return slices.Contains([]FaultReason{
		FaultNoAnswer, FaultDisconnected, FaultShutDown, FaultForcedReadOnly, FaultImageDeleted, FaultImageReplaced,
	}, r)
}

// Usage is how full a filesystem is.
type Usage struct {
	Bytes      int64 `json:"bytes"`
	UsedBytes  int64 `json:"usedBytes"`
	FreeBytes  int64 `json:"freeBytes"`
	Inodes     int64 `json:"inodes"`
	UsedInodes int64 `json:"usedInodes"`
}

// Health is the result of one check of a volume.
type Health struct {
	Faults []Fault
	Usage  *Usage // Usage is nil if it is not known.
	// ActualCapacity is what the volume can store, if it was found to be less than its capacity.
	ActualCapacity int64
	// Filesystem and Storage say what kind of filesystem the volume has, and which file or directory holds it, if its
	// driver knows.
	Filesystem, Storage string
	// IdleBytes is how much an unmounted volume has in use, if its driver can tell.
	IdleBytes *int64
	// Repairable is set if the driver's Repair may end one of the faults.
	Repairable bool
}

// Add adds a fault, unless there is one with the same reason already.
func (h *Health) Add(reason FaultReason, format string, args ...any) {
	if !h.Has(reason) {
		h.Faults = append(h.Faults, Fault{reason, fmt.Sprintf(format, args...)})
	}
}

// Has reports whether there is a fault with this reason.
func (h Health) Has(reason FaultReason) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Reason == reason })
}

// An Inspector can compare a volume's storage with what was promised of it. The two
// differ after people have copied, restored or deleted its files.
type Inspector interface {
	// Inspect adds its findings to health. It changes nothing, and may run beside any other call.
	Inspect(v *Volume, health *Health)
}

// A Repairer is an Inspector that can end some of the faults that it finds.
type Repairer interface {
	// Repair restores a volume's reservation, its limit or its record, or finds out where its data has been moved. The
	// volume may be in use.
	Repair(ctx context.Context, v *Volume) error
}
