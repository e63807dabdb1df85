package flextool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/volume"
)

var shimNames = []string{volume.Bounded, volume.BoundedAlias, volume.NFS, volume.NFSAlias}

// Install writes a shim for each built-in driver and alias into the plugin directory. It skips a name that another
// driver has. Each shim appears atomically, so a kubelet never sees half of one.
func Install(cfg *config.Config) (installed, skipped []string, err error) {
	// The shims run a copy of this program, since the original may be inside a container. Kubelet ignores names that
	// start with a dot.
	home := filepath.Join(cfg.PluginDir, ".berth")
	if err := os.MkdirAll(home, 0o755); err != nil {
		return nil, nil, err
	}
	held, err := lock.Wait(context.Background(), filepath.Join(home, ".lock"))
	if err != nil {
		return nil, nil, err
	}
	defer held.Release()
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, nil, err
	}
	if err := writeIfChanged(filepath.Join(home, "berth"), program); err != nil {
		return nil, nil, err
	}
	for _, name := range shimNames {
		path, _ := flex.Executable(cfg.PluginDir, name) // These names are valid.
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) && !flex.IsShim(path) {
			skipped = append(skipped, name)
			continue
		}
		if err := installDriver(path, shimScript(cfg, filepath.Join(home, "berth"), name)); err != nil {
			return installed, skipped, err
		}
		installed = append(installed, name)
	}
	return installed, skipped, nil
}

// InstallFromPod is Install for a process whose configuration file the node cannot
// see. The shims get a copy in the root.
func InstallFromPod(cfg *config.Config) error {
	onNode := *cfg
	onNode.Path = filepath.Join(cfg.Root, "shims.yaml")
	settings, err := yaml.Marshal(cfg.AsWritten())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(cfg.Root, 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(onNode.Path, settings, 0o600); err != nil {
		return err
	}
	_, skipped, err := Install(&onNode)
	for _, name := range skipped {
		slog.Warn("somebody else's driver was left as it is", "driver", name)
	}
	debug.FreeOSMemory() // Install read the whole program into memory.
	return err
}

// shimScript returns a shell script that passes a kubelet's call on to `berth flex shim`.
func shimScript(cfg *config.Config, program, name string) []byte {
	words := []string{
		program,
		"--root", cfg.Root,
		"--collect-dir", cfg.CollectDir,
		"--plugin-dir", cfg.PluginDir,
		"--config=" + cfg.Path,
		"--driver-timeout", cfg.DriverTimeout.String(),
		"flex", "shim", name, "--",
	}
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return fmt.Appendf(nil, "#!/bin/sh\n%s `berth flex install` replaces this file.\nexec %s \"$@\"\n", flex.ShimMark,
		strings.Join(words, " "))
}

// installDriver writes a driver's executable. A new directory appears with the executable already in it.
func installDriver(path string, content []byte) error {
	dir := filepath.Dir(path)
	if _, err := os.Stat(dir); err == nil {
		return writeIfChanged(path, content)
	}
	draft := durable.Draft(dir)
	if err := os.MkdirAll(draft, 0o755); err != nil {
		return err
	}
	if err := writeIfChanged(filepath.Join(draft, filepath.Base(path)), content); err != nil {
		return err
	}
	return durable.Rename(draft, dir)
}

// writeIfChanged leaves an identical file alone, since each write makes kubelet reload the driver.
func writeIfChanged(path string, content []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return durable.WriteFile(path, content, 0o755)
}
