package flex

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

// losesFirstDevice makes every other `losetup --find` of a driver fail, as when another program removes the device.
const losesFirstDevice = `
losetup() {
	if [ "$1" = --find ] && ! rm "$BASE/.lost" 2>/dev/null; then
		touch "$BASE/.lost"
		return 1
	fi
	command losetup "$@"
}`

func example(t *testing.T, cfg *config.Config, name string) *Driver {
	source, _ := Executable("../../../examples/drivers", name)
	text, err := os.ReadFile(source)
	testenv.Must(t, err)
	path := testenv.Script(t, cfg.PluginDir, name, string(text))
	settings := "BASE=" + cfg.Root + "/array" + losesFirstDevice
	testenv.Must(t, os.WriteFile(filepath.Dir(path)+"/settings", []byte(settings), 0o600))
	dir := &Dir{
		Path:      cfg.PluginDir,
		NodeName:  cfg.NodeName,
		Timeout:   cfg.DriverTimeout,
		Formatter: device.NewFormatter(cfg.Root),
	}
	d, err := dir.Load(t.Context(), name)
	testenv.Must(t, err)
	return d
}

func TestContractMountOnly(t *testing.T) {
	drivertest.Run(t, func(t *testing.T, cfg *config.Config) drivertest.Subject {
		return drivertest.Subject{
			Driver: example(t, cfg, "example/dir"),
			Spec: func(_ *testing.T, name string) volume.Spec {
				return volume.Spec{Options: map[string]string{"name": name}}
			},
		}
	})
}

func TestContractAttachable(t *testing.T) {
	subject := func(t *testing.T, cfg *config.Config) drivertest.Subject {
		return drivertest.Subject{Driver: example(t, cfg, "example/loop"), Spec: func(*testing.T, string) volume.Spec {
			return volume.Spec{Dynamic: true, Size: 16 * volume.MiB}
		}}
	}
	drivertest.Run(t, subject)
	drivertest.RunSnapshots(t, subject)
}
