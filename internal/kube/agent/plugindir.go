package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/hostns"
	"github.com/berth-storage/berth/internal/linux/mount"
)

// mountPluginDir makes the node's directory of Flex drivers appear at the same path in the agent's container.
//
// A hostPath volume would do the same, but would keep the pod from starting on a node where the directory is missing
// and cannot be made, as under a read-only /usr. Such a node simply has no Flex drivers.
func mountPluginDir(dir string) error {
	var tree *mount.Tree
	var onHost fs.FileInfo
	err := hostns.Do(func() (err error) {
		if err = os.MkdirAll(dir, 0o755); err != nil { // It must exist if drivers that come later are to be seen.
			slog.Info("this node has no FlexVolume drivers", "reason", err)
			return nil
		}
		if onHost, err = os.Stat(dir); err == nil {
			tree, err = mount.Clone(unix.AT_FDCWD, dir)
		}
		return err
	})
	if tree == nil {
		return err
	}
	defer tree.Close()
	here, err := os.Stat(dir)
	switch {
	case err == nil && os.SameFile(here, onHost):
		return nil
	case errors.Is(err, fs.ErrNotExist):
		err = os.MkdirAll(dir, 0o755)
	}
	if err == nil {
		err = tree.Attach(dir)
	}
	if err != nil {
		return fmt.Errorf("cannot bring the node's FlexVolume drivers into the container: %w", err)
	}
	return nil
}
