package flex

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/volume"
)

// settings are the content of the optional berth.yaml beside a driver.
type settings struct {
	Convention volume.Convention `json:"convention"`
	Timeout    duration          `json:"timeout"`
	// RemoteDetach promises that the driver's detach, run on any node, disconnects the node that the call names.
	RemoteDetach bool `json:"remoteDetach"`
}

type duration time.Duration

func (d *duration) UnmarshalJSON(data []byte) error {
	parsed, err := volume.ParseDuration(strings.Trim(string(data), `"`))
	*d = duration(parsed)
	return err
}

func settingsPath(executable string) string {
	return filepath.Join(filepath.Dir(executable), "berth.yaml")
}

func readSettings(executable string) (settings, error) {
	var s settings
	path := settingsPath(executable)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	if err := yaml.UnmarshalStrict(data, &s); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	if s.Convention != "" && s.Convention != volume.Modern && s.Convention != volume.Legacy {
		return s, fmt.Errorf("%s: convention must be %s or %s, not %q",
			path, volume.Modern, volume.Legacy, s.Convention)
	}
	return s, nil
}
