package moves

import (
	"github.com/prometheus/client_golang/prometheus"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// RegisterMetrics adds the gauges that count moves. They are computed from the cache at each scrape.
func (c *Controller) RegisterMetrics(registry prometheus.Registerer) {
	registry.MustRegister(
		c.gauge("berth_moves", "Moves between nodes, and imports, that have not ended.",
			func(m *berthv1.VolumeMove) bool { return !m.Status.Phase.Ended() }),
		c.gauge("berth_moves_waiting", "Moves and imports that wait for somebody to do something.",
			func(m *berthv1.VolumeMove) bool { return m.WaitsFor() != "" }),
	)
}

// gauge returns a gauge of the number of moves that match.
func (c *Controller) gauge(name, help string, matches func(*berthv1.VolumeMove) bool) prometheus.GaugeFunc {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (count float64) {
		for _, m := range c.moves.All() {
			if matches(m) {
				count++
			}
		}
		return count
	})
}
