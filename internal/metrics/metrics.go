// Package metrics serves a node's volumes, pools and operations to Prometheus.
package metrics

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth-storage/berth/internal/node"
)

// ForNode returns a registry with a manager's metrics, and starts timing its
// steps. Call it before the manager is used.
func ForNode(m *node.Manager) *prometheus.Registry {
	labels := []string{"operation", "driver"}
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "berth_operation_duration_seconds", Help: "How long the steps that this process had drivers take lasted.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
	}, labels)
	failures := prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "berth_operation_errors_total", Help: "How many of those steps failed."},
		labels,
	)
	m.Observe = func(step, driver string, took time.Duration, err error) {
		durations.WithLabelValues(step, driver).Observe(took.Seconds())
		if counter := failures.WithLabelValues(step, driver); err != nil {
			counter.Inc()
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		durations,
		failures,
		state{m},
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return registry
}

// Serve answers /metrics, /healthz and /readyz at an address until the context
// ends. Without a ready function, it is always ready.
func Serve(ctx context.Context, address string, from prometheus.Gatherer, ready func() bool) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(from, promhttp.HandlerOpts{}))
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready != nil && !ready() {
			http.Error(w, "not registered with kubelet", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return nil
}

func volumeGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_volume_"+name, help, []string{"volume", "driver", "claim"}, nil)
}

func poolGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("berth_pool_"+name, help, []string{"pool"}, nil)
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
)

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// state measures at each scrape, so that nothing runs between them.
type state struct{ m *node.Manager }

func (state) Describe(chan<- *prometheus.Desc) {}

func (s state) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	volumes, errVolumes := s.m.Inspect.Volumes()
	pools, errPools := s.m.Inspect.Pools()
	if err := cmp.Or(errVolumes, errPools); err != nil {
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
		}
	}
}
