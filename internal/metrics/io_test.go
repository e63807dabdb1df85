package metrics

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAVolumeThatIsNotMountedReportsOnlyTheLimitsThatItHas(t *testing.T) {
	var v node.VolumeView
	v.IOLimits = volume.IOLimits{WriteIOPS: 50, ReadBPS: 4096}
	collector := prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		collectIO(out, v, []string{"v", "d", "c"})
	})
	testenv.Must(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP berth_volume_io_limit_bytes The most bytes each second, if those are limited.
# TYPE berth_volume_io_limit_bytes gauge
berth_volume_io_limit_bytes{claim="c",direction="read",driver="d",volume="v"} 4096
# HELP berth_volume_io_limit_operations The most operations each second, if those are limited.
# TYPE berth_volume_io_limit_operations gauge
berth_volume_io_limit_operations{claim="c",direction="write",driver="d",volume="v"} 50
`)))
}
