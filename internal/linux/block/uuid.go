package block

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// ErrNotConnected means that no device holds the filesystem that was looked for.
var ErrNotConnected = errors.New("no such device is connected")

// FindUUID returns the device that holds a filesystem. It first tries hint, where the filesystem was seen before, and
// then reads all devices, so it needs no udev. It does not choose between two copies of the filesystem.
func FindUUID(ctx context.Context, uuid, hint string) (string, error) {
	if Is(hint) && !isPartOfAnother(hint) {
		if found, err := Probe(ctx, hint); err == nil && found.UUID == uuid {
			return filepath.EvalSymlinks(hint)
		}
	}
	out, err := tool.Run(ctx, "blkid", "-c", "/dev/null", "-o", "device", "-t", "UUID="+uuid)
	if err != nil && tool.ExitCode(err) != blkidFoundNothing {
		return "", err
	}
	switch devices := slices.DeleteFunc(strings.Fields(out), isPartOfAnother); len(devices) {
	case 0:
		return "", ErrNotConnected
	case 1:
		return devices[0], nil
	default:
		return "", fmt.Errorf("%s all hold the filesystem %s, so some are copies; disconnect those",
			strings.Join(devices, ", "), uuid)
	}
}

// isPartOfAnother reports whether a device lies beneath another, as each path of a multipath device does.
func isPartOfAnother(path string) bool {
	number, err := Number(path)
	holders, _ := filepath.Glob(sysDir(number) + "/holders/*")
	return err == nil && len(holders) > 0
}
