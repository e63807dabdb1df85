package moves

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// RegisterMetrics adds the gauges that count moves. They are computed from the cache at each scrape.
func (c *Controller) RegisterMetrics(registry prometheus.Registerer) {
	count := func(name, help string, counts func(*berthv1.VolumeMove) bool) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			return float64(
				len(slices.DeleteFunc(c.moves.All(), func(m *berthv1.VolumeMove) bool { return !counts(m) })),
			)
		}))
	}
	count("berth_moves", "Moves between nodes, and imports, that have not ended.",
		func(m *berthv1.VolumeMove) bool { return !m.Status.Phase.Ended() })
	count("berth_moves_waiting", "Those of them that wait for somebody to do something.",
		func(m *berthv1.VolumeMove) bool { return m.WaitsFor() != "" })
}
