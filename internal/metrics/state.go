package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-storage/berth/internal/node"
)

func volumeGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_volume_"+name, help, []string{"volume", "driver", "claim"}, nil)
}

func poolGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_pool_"+name, help, []string{"pool"}, nil)
}

func backupGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_backup_"+name, help, []string{"schedule", "volume"}, nil)
}

var (
	volumeCapacity = volumeGauge("capacity_bytes", "The size that the volume promises.")
	volumeWaiting  = volumeGauge("waiting", "1 while the volume waits for something that `berth describe` names.")
	volumeFault    = prometheus.NewDesc("berth_volume_fault", "1 for each fault that the volume has.",
		[]string{"volume", "driver", "claim", "reason"}, nil)
	volumeUsed      = volumeGauge("used_bytes", "Bytes in use, now or when it was last mounted.")
	volumeAvailable = volumeGauge("available_bytes", "Bytes that can still be written, "+
		"now or when it was last mounted.")
	volumeInodes     = volumeGauge("inodes", "Inodes in all, now or when it was last mounted.")
	volumeInodesUsed = volumeGauge("inodes_used", "Inodes in use, now or when it was last mounted.")
	poolUp           = poolGauge("up", "1 if the pool's disk is there.")
	poolSize         = poolGauge("size_bytes", "The size of the pool's filesystem.")
	poolFree         = poolGauge("free_bytes", "What new volumes may take.")
	poolGiven        = poolGauge("given_bytes", "The sum of its volumes' capacities.")
	poolHeld         = poolGauge(
		"held_bytes",
		"What is set aside so that volumes with snapshots or clones can be overwritten.",
	)
	poolShortfall   = poolGauge("shortfall_bytes", "How much of that something else has taken.")
	scheduleFailing = prometheus.NewDesc("berth_snapshot_schedule_failing",
		"1 if the last run of the volume's schedule failed.", []string{"schedule", "volume"}, nil)
	backupFailing   = backupGauge("schedule_failing", "1 if the last run of the volume's schedule of backups failed.")
	backupLate      = backupGauge("schedule_late", "1 if that schedule has had no good run for 1.5 times its interval.")
	backupSucceeded = backupGauge("last_success_timestamp_seconds", "When its last good run began, or 0.")
)

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// A stateCollector measures the volumes and pools at each scrape, so that nothing runs between scrapes.
type stateCollector struct{ manager func() *node.Manager }

// Describe sends nothing, which makes this an unchecked collector.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	inspect := c.manager().Inspect
	volumes, err := inspect.Volumes()
	if err != nil {
		out <- prometheus.NewInvalidMetric(volumeCapacity, err)
		return
	}
	pools, err := inspect.Pools()
	if err != nil {
		out <- prometheus.NewInvalidMetric(volumeCapacity, err)
		return
	}
	for _, v := range volumes {
		labels := []string{string(v.ID), v.Driver, v.Claim}
		gauge(volumeCapacity, v.Capacity, labels...)
		gauge(volumeWaiting, oneIf(v.Status.Waiting != "" && v.Status.State != node.Lingering), labels...)
		for _, fault := range v.Status.Faults {
			gauge(volumeFault, 1, append(labels, string(fault.Reason))...)
		}
		collectIO(out, v, labels)
		if u := v.Usage; u != nil {
			gauge(volumeUsed, u.UsedBytes, labels...)
			gauge(volumeAvailable, u.FreeBytes, labels...)
			gauge(volumeInodes, u.Inodes, labels...)
			gauge(volumeInodesUsed, u.UsedInodes, labels...)
		}
	}
	for _, p := range pools {
		gauge(poolGiven, p.Given, p.Name)
		gauge(poolUp, oneIf(p.Problem == ""), p.Name)
		if p.Problem == "" {
			gauge(poolSize, p.Total, p.Name)
			gauge(poolFree, p.Free, p.Name)
			gauge(poolHeld, p.Held, p.Name)
			gauge(poolShortfall, p.Shortfall, p.Name)
		}
	}
	schedules, err := c.manager().Store.Schedules()
	if err != nil {
		out <- prometheus.NewInvalidMetric(scheduleFailing, err)
	}
	for _, s := range schedules {
		for _, id := range s.Volumes {
			if s.Backup == nil {
				gauge(scheduleFailing, oneIf(s.Problem != ""), s.Name, string(id))
				continue
			}
			gauge(backupFailing, oneIf(s.Problem != ""), s.Name, string(id))
			gauge(backupLate, oneIf(s.Late(time.Now())), s.Name, string(id))
			gauge(backupSucceeded, max(0, s.Backup.Succeeded.Unix()), s.Name, string(id))
		}
	}
}
