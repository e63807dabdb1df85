package csi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// This file makes sure that the caller will see what is mounted at the path that it names.

// A Container describes the container that the server runs in.
type Container struct {
	// KubeletDir is the directory whose mounts the container shares with the node.
	KubeletDir string
	// OnHost runs a function in the node's mount namespace.
	OnHost func(func() error) error
}

const kubeletDirAdvice = "set the chart's value kubeletDir (the flag --kubelet-dir) to kubelet's --root-dir, " +
	"spelled as at the start of this path"

// checkTarget refuses a staging or target path at which a mount would not reach the caller. CSI requires the caller to
// create the path's parent, and kubelet does so for filesystems and for raw devices. So if the parent is missing here,
// the caller sees another directory under that name.
func (s *Server) checkTarget(target string) error {
	parent := filepath.Dir(target)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) {
		return volume.Errorf(volume.ErrRefused, "the directory %s does not exist where Berth runs, "+
			"so the pod would not see a volume that is mounted in it; %s", parent, kubeletDirAdvice)
	} else if err != nil || s.Container == nil {
		return err
	}
	if shared, err := s.Container.sharesMountsIn(parent); err != nil {
		return fmt.Errorf("cannot tell whether the node sees what is mounted in %s: %w", parent, err)
	} else if !shared {
		return volume.Errorf(volume.ErrRefused, "a volume that is mounted in %s would stay inside Berth's container, "+
			"so the pod would not see it; %s", parent, kubeletDirAdvice)
	}
	return nil
}

// sharesMountsIn reports whether a mount in dir propagates to the same path on the node.
func (c *Container) sharesMountsIn(dir string) (bool, error) {
	// The kernel is not asked about kubelet's own directory. Kubelet and the runtime
	// may have a mount namespace of their own, whose mounts process 1 does not see.
	if kubeletDir, err := config.Resolve(c.KubeletDir); err != nil {
		return false, err
	} else if mount.Within(dir, kubeletDir) {
		return true, nil
	}
	here, err := peerOf(dir)
	if err != nil {
		return false, err
	}
	var there peer
	err = c.OnHost(func() (err error) {
		there, err = peerOf(dir)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	samePeerGroup := here.group != "" && here.group == there.group
	return samePeerGroup && os.SameFile(here.dir, there.dir), nil
}

// A peer is a directory as one mount namespace sees it.
type peer struct {
	dir fs.FileInfo
	// group is the peer group of its mount, such as "shared:7". Mounts propagate
	// within a group. It is empty for a private mount and for one that only receives mounts.
	group string
}

// peerOf describes dir as the calling thread's mount namespace sees it.
func peerOf(dir string) (p peer, err error) {
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return p, err
	}
	if p.dir, err = os.Stat(dir); err != nil {
		return p, err
	}
	table, err := mount.ReadTable()
	longest, tags := 0, []string(nil)
	for _, m := range table {
		if mount.Within(dir, m.Mountpoint) && len(m.Mountpoint) >= longest {
			longest, tags = len(m.Mountpoint), strings.Fields(m.Optional)
		}
	}
	if i := slices.IndexFunc(tags, func(tag string) bool { return strings.HasPrefix(tag, "shared:") }); i >= 0 {
		p.group = tags[i]
	}
	return p, err
}
