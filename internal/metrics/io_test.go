package metrics

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAVolumeThatIsNotMountedReportsOnlyTheLimitsThatItHas(t *testing.T) {
	v := node.VolumeView{IOLimits: volume.IOLimits{WriteIOPS: 50, ReadBPS: 4096}}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		collectIO(out, v, []string{"v", "d", "c"})
	}))
	page, request := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, request)
	isComment := func(line string) bool { return strings.HasPrefix(line, "#") }
	got := slices.DeleteFunc(strings.Split(strings.TrimSpace(page.Body.String()), "\n"), isComment)
	want := []string{
		`berth_volume_io_limit_bytes{claim="c",direction="read",driver="d",volume="v"} 4096`,
		`berth_volume_io_limit_operations{claim="c",direction="write",driver="d",volume="v"} 50`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
