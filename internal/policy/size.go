package policy

import "github.com/berth-storage/berth/internal/volume"

// SizeForFiles returns a round size for a volume that is to hold so many bytes under so many names, with about a
// quarter to spare.
func SizeForFiles(bytes, names int64) int64 {
	const (
		// bytesPerName covers an inode, a directory's entry, and the unused part of a file's last block.
		bytesPerName = 6 << 10
		// bytesPerInode is how much of an ext4 volume comes with one inode.
		bytesPerInode = 16 << 10
	)
	needed := max(bytes+names*bytesPerName, names*bytesPerInode)
	size := needed + needed/4 + 16*volume.MiB
	if size > 4*volume.GiB {
		return volume.RoundUp(size, volume.GiB)
	}
	return volume.RoundUp(size, 64*volume.MiB)
}
