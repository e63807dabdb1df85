package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/node"
)

// This file has the metrics of a volume's I/O.

func byDirection(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_volume_io_"+name, help, []string{"volume", "driver", "claim", "direction"}, nil)
}

var (
	ioOperations = byDirection("operations_total", "Reads or writes that its device has done since it was mounted.")
	ioBytes      = byDirection("bytes_total", "The bytes of those operations.")
	ioSeconds    = byDirection("seconds_total", "The sum of their durations.")
	ioBusy       = volumeGauge("io_busy_seconds_total", "The time during which its device had any operation under way.")

	ioOperationsLimit = byDirection("limit_operations", "The most operations each second, if those are limited.")
	ioBytesLimit      = byDirection("limit_bytes", "The most bytes each second, if those are limited.")
)

// collectIO sends the metrics of one volume, whose labels are given.
func collectIO(out chan<- prometheus.Metric, v node.VolumeView, labels []string) {
	var stats block.Stats
	if v.IO != nil {
		stats = *v.IO
		out <- prometheus.MustNewConstMetric(ioBusy, prometheus.CounterValue, stats.Busy.Seconds(), labels...)
	}
	for _, each := range []struct {
		direction                 string
		traffic                   block.Traffic
		mostOperations, mostBytes int64
	}{
		{"read", stats.Reads, v.IOLimits.ReadIOPS, v.IOLimits.ReadBPS},
		{"write", stats.Writes, v.IOLimits.WriteIOPS, v.IOLimits.WriteBPS},
	} {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
			out <- prometheus.MustNewConstMetric(desc, kind, value, append(labels, each.direction)...)
		}
		if v.IO != nil {
			send(ioOperations, prometheus.CounterValue, float64(each.traffic.Operations))
			send(ioBytes, prometheus.CounterValue, float64(each.traffic.Bytes))
			send(ioSeconds, prometheus.CounterValue, each.traffic.Time.Seconds())
		}
		if each.mostOperations > 0 {
			send(ioOperationsLimit, prometheus.GaugeValue, float64(each.mostOperations))
		}
		if each.mostBytes > 0 {
			send(ioBytesLimit, prometheus.GaugeValue, float64(each.mostBytes))
		}
	}
}
