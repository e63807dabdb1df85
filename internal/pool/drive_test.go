package pool

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/testenv"
)

func TestAChangeOfTheRegistryIsSeenThroughAnOlderConfiguration(t *testing.T) {
	drive := config.Drive{UUID: "one"}
	for name, c := range map[string]struct {
		now  config.Registration
		want bool
	}{
		"unchanged":     {config.Registration{Name: "fast", Drive: drive}, true},
		"given up":      {config.Registration{Name: "fast"}, false},
		"another drive": {config.Registration{Name: "fast", Drive: config.Drive{UUID: "two"}}, false},
		"another name":  {config.Registration{Name: "slow", Drive: drive}, false},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := &config.Config{Root: t.TempDir(), PluginDir: "/p", CollectDir: "/c", DriverTimeout: time.Second}
			register := func(r config.Registration) {
				testenv.Must(t, os.MkdirAll(filepath.Dir(cfg.RegistryPath()), 0o700))
				registry := config.EncodeRegistry([]config.Registration{r})
				testenv.Must(t, os.WriteFile(cfg.RegistryPath(), registry, 0o600))
			}
			register(config.Registration{Name: "fast", Drive: drive})
			testenv.Must(t, cfg.Load())
			p, err := Find(cfg, "fast")
			testenv.Must(t, err)

			register(c.now)
			if got, err := p.driveIsRegistered(); got != c.want || err != nil {
				t.Errorf("got %t and %v, want %t", got, err, c.want)
			}
		})
	}
}
