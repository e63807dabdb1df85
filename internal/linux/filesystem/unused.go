package filesystem

import (
	"io"
	"math/bits"
)

// This file reads from an ext4 image which blocks hold nothing, such as those of deleted files. It knows only the
// layout that Berth makes. Wherever it has a doubt, it takes a block to be in use.

const (
	ext4Block      = 4096
	ext4GroupBytes = 8 * ext4Block * ext4Block // One block of bits describes a group.
	ext4Descriptor = 64
)

// A FreeMap tells which parts of an image its filesystem does not use. The zero value knows of none.
type FreeMap struct {
	image io.ReaderAt
	bytes int64
}

// ReadFreeMap returns the FreeMap of an image that nobody writes to.
func ReadFreeMap(image io.ReaderAt) FreeMap {
	const (
		countLow, blockShift, perGroup, state, readOnlyCompat = 0x4, 0x18, 0x20, 0x3a, 0x64
		descriptorSize, firstMetaGroup, countHigh, compat     = 0xfe, 0x104, 0x150, 0x5c

		cleanWithoutErrors                   = 1
		needsRecovery, metaGroups, is64Bit   = 0x4, 0x10, 0x80
		sparseSuper, clusters, sparseSuperV2 = 0x1, 0x200, 0x200
	)
	super := make([]byte, 1024)
	if _, err := image.ReadAt(super, superOffset); err != nil || !isSuperblock(super) {
		return FreeMap{}
	}
	field := func(offset int) int64 { return int64(little.Uint32(super[offset:])) }
	// Until its journal is replayed, a filesystem may use blocks that its bitmaps call free.
	upToDate := little.Uint16(super[state:]) == cleanWithoutErrors && field(superIncompat)&needsRecovery == 0
	knownSizes := field(blockShift) == 2 && field(perGroup) == 8*ext4Block &&
		little.Uint16(super[descriptorSize:]) == ext4Descriptor && field(countHigh) < 1<<16
	knownLayout := field(superIncompat)&(metaGroups|is64Bit) == metaGroups|is64Bit && field(firstMetaGroup) == 0 &&
		field(readOnlyCompat)&(sparseSuper|clusters) == sparseSuper && field(compat)&sparseSuperV2 == 0
	if !upToDate || !knownSizes || !knownLayout {
		return FreeMap{}
	}
	return FreeMap{image, (field(countHigh)<<32 | field(countLow)) * ext4Block}
}

// EachRun calls f with each run of unused blocks, in the groups that have any of the bytes between from and to.
func (m FreeMap) EachRun(from, to int64, f func(offset, length int64)) {
	for group := from / ext4GroupBytes; group*ext4GroupBytes < min(to, m.bytes); group++ {
		bitmap := m.bitmapOf(group)
		isFree := func(block int) bool { return block < 8*len(bitmap) && bitmap[block/8]>>(block%8)&1 == 0 }
		for block := 0; block < 8*len(bitmap); block++ {
			first := block
			for isFree(block) {
				block++
			}
			if block > first {
				f(group*ext4GroupBytes+int64(first)*ext4Block, int64(block-first)*ext4Block)
			}
		}
	}
}

// bitmapOf returns a group's bitmap of used blocks. It returns nil if the group has none yet, or if that disagrees
// with the group's count of free blocks.
func (m FreeMap) bitmapOf(group int64) []byte {
	const (
		bitmapLow, freeLow, flags, bitmapHigh, freeHigh = 0x0, 0xc, 0x12, 0x20, 0x2c
		hasNoBitmap                                     = 0x2
		perBlock                                        = ext4Block / ext4Descriptor
	)
	// The descriptors of 64 groups start the first of those. Of such groups, only group 0 has a superblock before them.
	at := group/perBlock*perBlock*ext4GroupBytes + group%perBlock*ext4Descriptor
	if group < perBlock {
		at += ext4Block
	}
	descriptor, bitmap := make([]byte, ext4Descriptor), make([]byte, ext4Block)
	if _, err := m.image.ReadAt(descriptor, at); err != nil || little.Uint16(descriptor[flags:])&hasNoBitmap != 0 {
		return nil
	}
	place := int64(little.Uint32(descriptor[bitmapHigh:]))<<32 | int64(little.Uint32(descriptor[bitmapLow:]))
	if _, err := m.image.ReadAt(bitmap, place*ext4Block); err != nil {
		return nil
	}
	free := 0
	for _, inUse := range bitmap {
		free += bits.OnesCount8(^inUse)
	}
	if free != int(little.Uint16(descriptor[freeHigh:]))<<16|int(little.Uint16(descriptor[freeLow:])) {
		return nil
	}
	return bitmap
}
