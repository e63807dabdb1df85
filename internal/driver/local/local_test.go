package local

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

func TestContract(t *testing.T) {
	directory := func(t *testing.T, path string) volume.Spec {
		testenv.Must(t, os.Mkdir(path, 0o755))
		return volume.Spec{Options: map[string]string{"path": path}}
	}
	drive := func(block bool) func(*testing.T, string) volume.Spec {
		return func(t *testing.T, path string) volume.Spec {
			return volume.Spec{Block: block, Options: map[string]string{"path": testenv.Disk(t, path, 16*volume.MiB)}}
		}
	}
	empty := func(medium string) func(*testing.T, string) volume.Spec {
		return func(*testing.T, string) volume.Spec {
			return volume.Spec{Pod: &volume.Pod{}, Options: map[string]string{"medium": medium}}
		}
	}
	local := Driver{Formatter: device.NewFormatter(t.TempDir())}
	for name, subject := range map[string]drivertest.Subject{
		"directory": {Driver: local, Spec: directory},
		"drive":     {Driver: local, Spec: drive(false)},
		"raw drive": {Driver: local, Spec: drive(true)},
		"hostPath":  {Driver: HostPath{}, Spec: directory},
		"emptyDir":  {Driver: EmptyDir{}, Spec: empty(""), PerPod: true, MountsNothing: true},
		"memory":    {Driver: EmptyDir{}, Spec: empty("Memory"), PerPod: true},
	} {
		t.Run(name, func(t *testing.T) {
			drivertest.Run(t, func(_ *testing.T, cfg *config.Config) drivertest.Subject {
				s := subject
				s.Spec = func(t *testing.T, name string) volume.Spec {
					return subject.Spec(t, filepath.Join(cfg.Root, "..", name))
				}
				return s
			})
		})
	}
}
