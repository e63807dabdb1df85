package store

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/volume"
)

// The way out of a full disk is to delete a volume, and that needs room to write the journal. So the root holds a
// ballast file, which is shortened when the disk is full. It is given up in small pieces, because whatever is filling
// the disk takes all that the journal does not use at once.
const (
	ballastSize  = 8 * volume.MiB
	ballastPiece = volume.MiB / 2
)

func ballastPath(root string) string { return filepath.Join(root, "ballast") }

// adjustBallast gives up a piece of ballast if the disk is full, and otherwise regains as much as there is room for. It
// ignores errors, because the write that follows reports what is wrong.
func adjustBallast(root string) {
	var disk unix.Statfs_t
	var ballast unix.Stat_t
	_ = unix.Stat(ballastPath(root), &ballast)
	if unix.Statfs(root, &disk) != nil {
		return
	}
	free := int64(disk.Bavail) * disk.Bsize
	diskFull, more := free < ballastPiece/2, min(ballastSize-ballast.Size, free-2*ballastPiece)
	if diskFull {
		_ = os.Truncate(ballastPath(root), max(0, ballast.Size-ballastPiece))
	} else if more > 0 {
		if f, err := os.OpenFile(ballastPath(root), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			_ = unix.Fallocate(int(f.Fd()), 0, ballast.Size, more) // Not every filesystem supports this.
			_ = f.Close()
		}
	}
}
