package store

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/volume"
)

// Deleting a volume is how one gets out of a full disk, and it needs the journal.
// So the root holds a file of ballast, which is given up piece by piece: whatever
// is filling the disk takes each piece that the journal does not.
const (
	ballastSize  = 8 * volume.MiB
	ballastPiece = volume.MiB / 2
)

func ballastPath(root string) string { return filepath.Join(root, "ballast") }

// trim gives up a piece of ballast if the disk is full, and takes back what there
// is room for if it is not. If it fails, the write that follows says what is wrong.
func trim(root string) {
	var disk unix.Statfs_t
	var ballast unix.Stat_t
	_ = unix.Stat(ballastPath(root), &ballast)
	if unix.Statfs(root, &disk) != nil {
		return
	}
	free := int64(disk.Bavail) * disk.Bsize
	if more := min(ballastSize-ballast.Size, free-2*ballastPiece); free < ballastPiece/2 {
		_ = os.Truncate(ballastPath(root), max(0, ballast.Size-ballastPiece))
	} else if more > 0 {
		if f, err := os.OpenFile(ballastPath(root), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			_ = unix.Fallocate(int(f.Fd()), 0, ballast.Size, more) // not every filesystem can
			_ = f.Close()
		}
	}
}
