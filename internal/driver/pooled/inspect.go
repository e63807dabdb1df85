package pooled

import (
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// ReportMissing adds a fault to health for a volume that Find failed on with err. Data is the path of the volume's
// image or directory.
func ReportMissing(e pool.Entry, v *volume.Volume, data string, err error, health *volume.Health) {
	if OnlyRecordLost(e, v, data) {
		health.Repairable = true
		health.Add(volume.FaultMissing, "%s is missing; `berth sync` writes it again", e.RecordPath())
		return
	}
	health.Add(volume.FaultMissing, "%v", err)
}

// OnlyRecordLost reports whether a volume has its data but no record, and the database knows enough to write one.
func OnlyRecordLost(e pool.Entry, v *volume.Volume, data string) bool {
	// A spec that only refers to the volume may not say how it was made.
	knowsHowMade := !v.MustExist && v.Capacity > 0
	poolPresent := e.Pool.Path != "" && e.Pool.Check() == nil
	return knowsHowMade && poolPresent && pool.Exists(data) && !pool.Exists(e.RecordPath())
}

// RewriteRecord writes a lost record again from what the database knows.
func RewriteRecord(e pool.Entry, v *volume.Volume) error {
	o, err := Parse(v.Spec)
	if err != nil {
		return err
	}
	if pool.LayoutOf(v.Spec) == pool.LayoutQuota {
		o.FSType = Raw
	}
	return e.WriteRecord(pool.Record{FSType: o.FSType, Capacity: v.Capacity, Thin: o.Thin, Spec: v.Spec})
}

// ReportFullPool reports a full pool as the fault of a volume that has no space reserved in it.
func ReportFullPool(p pool.Pool, health *volume.Health) {
	if p.Full() {
		health.Add(volume.FaultPoolFull, "pool %s is full, and this volume has no space reserved, so its writes "+
			"fail; free some space in %s", p.Name, p.Path)
	}
}
