package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
)

// This file leaves kubelet its room on a filesystem that it shares with a pool.

// kubeletHeadroom is the keepFree of a pool on kubelet's filesystem, unless the operator has set one. By default
// kubelet evicts pods once less than 10% of that filesystem is free, or 15% if the images are on it too. Evicting
// frees nothing that a volume has reserved, so the node would stay under DiskPressure.
var kubeletHeadroom = config.Headroom{Percent: 20}

func kubeletDirPath(root string) string { return filepath.Join(root, "kubelet-dir") }

// RecordKubeletDir notes in the root where kubelet's directory is. From then on every process on that root leaves
// kubelet its room, the Flex shims included.
func RecordKubeletDir(root, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if recorded, err := os.ReadFile(kubeletDirPath(root)); err == nil && string(recorded) == dir {
		return nil // An agent must be able to start on a full disk.
	}
	return durable.WriteFile(kubeletDirPath(root), []byte(dir), 0o600)
}

// headroom returns what the pool leaves free.
func (p Pool) headroom() (config.Headroom, error) {
	if p.KeepFree != nil {
		return *p.KeepFree, nil
	}
	kubeletDir, err := os.ReadFile(kubeletDirPath(p.root))
	if errors.Is(err, fs.ErrNotExist) {
		return config.Headroom{}, nil
	} else if err != nil {
		return config.Headroom{}, err
	}
	kubelets, err := filesystem.MountedID(string(kubeletDir))
	if errors.Is(err, fs.ErrNotExist) { // The machine no longer has a kubelet.
		return config.Headroom{}, nil
	} else if err != nil {
		return config.Headroom{}, err
	}
	if own, err := filesystem.MountedID(p.NearestDir()); err != nil || own != kubelets {
		return config.Headroom{}, err
	}
	return kubeletHeadroom, nil
}
