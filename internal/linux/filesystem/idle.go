package filesystem

import (
	"encoding/binary"
	"io"
)

// UsedWhileIdle returns how many bytes an unmounted filesystem has in use, going by its superblock. After a crash that
// figure may be behind. The result is false if the superblock is not that of the given type.
func UsedWhileIdle(image io.ReaderAt, t Type) (used int64, known bool) {
	super, err := readSuperblock(image, t)
	if err != nil {
		return 0, false
	}
	switch {
	case t == Ext4 && isSuperblock(super):
		return ext4Used(super), true
	case t == XFS && string(super[:4]) == "XFSB":
		return xfsUsed(super), true
	case t == Btrfs && string(super[0x40:0x48]) == "_BHRfS_M":
		const bytesUsed = 0x78
		return int64(little.Uint64(super[bytesUsed:])), true
	}
	return 0, false
}

// readSuperblock returns the bytes at which a filesystem of that type has the start of its superblock.
func readSuperblock(image io.ReaderAt, t Type) ([]byte, error) {
	const btrfsOffset = 64 << 10
	super := make([]byte, 1024)
	_, err := image.ReadAt(super, map[Type]int64{Ext4: superOffset, Btrfs: btrfsOffset}[t])
	return super, err
}

// ext4Used leaves the filesystem's own tables and journal out, as statfs does.
func ext4Used(super []byte) int64 {
	const totalLow, totalHigh, freeLow, freeHigh, overhead, blockShift = 0x4, 0x150, 0xc, 0x158, 0x248, 0x18
	field := func(offset int) int64 { return int64(little.Uint32(super[offset:])) }
	total, free := field(totalHigh)<<32|field(totalLow), field(freeHigh)<<32|field(freeLow)
	return max(0, total-free-field(overhead)) << (10 + field(blockShift))
}

// xfsUsed leaves the log out, as statfs does.
func xfsUsed(super []byte) int64 {
	const blockSize, dataBlocks, logBlocks, freeBlocks = 4, 8, 96, 144
	big := binary.BigEndian
	total, free := int64(big.Uint64(super[dataBlocks:])), int64(big.Uint64(super[freeBlocks:]))
	blocks := total - free - int64(big.Uint32(super[logBlocks:]))
	return max(0, blocks) * int64(big.Uint32(super[blockSize:]))
}
