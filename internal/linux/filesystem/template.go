package filesystem

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// A Template holds the non-zero blocks of an empty ext4 image. Writing them into a new file makes a filesystem much
// faster than mkfs does.
//
// Its format is a series of entries, each an 8-byte offset followed by a block, and then a CRC-32C of all entries.
type Template []byte

const (
	templateBlock = 4096
	templateEntry = 8 + templateBlock
	maxTemplate   = 8 << 20
)

// The offsets of fields in an ext4 superblock.
const (
	superOffset   = 1024 // This is where the primary superblock is. Each backup is at the start of its block.
	superMagic    = 0x38
	superIncompat = 0x60
	superUUID     = 0x68
	superHashSeed = 0xec
	superChecksum = 0x3fc
	// With this feature, no checksum but a superblock's depends on the UUID.
	featureChecksumSeed = 0x2000
)

var (
	little     = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Capture makes a template from a freshly formatted image. It returns nil if the template would be too large, or if the
// filesystem's UUID could not be replaced.
func Capture(image *os.File) (t Template) {
	// Turn off readahead, because SEEK_DATA counts preallocated space as data once it is in the page cache.
	_ = unix.Fadvise(int(image.Fd()), 0, 0, unix.FADV_RANDOM)
	data := make([]byte, templateBlock)
	for at, read := int64(0), 0; ; at, read = at+templateBlock, read+templateBlock {
		var err error
		if at, err = image.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil || read >= 4*maxTemplate || len(t) > maxTemplate {
			return nil
		}
		at -= at % templateBlock
		if _, err := image.ReadAt(data, at); err != nil {
			return nil
		} else if !block.Zero(data) {
			t = append(little.AppendUint64(t, uint64(at)), data...)
		}
	}
	t = little.AppendUint32(t, crc32.Checksum(t, castagnoli))
	if !t.Valid() {
		return nil
	}
	return t
}

// Valid reports whether the template is intact, and is of a filesystem whose UUID Stamp can replace.
func (t Template) Valid() bool {
	end := len(t) - 4
	intact := end > 0 && end%templateEntry == 0 && little.Uint32(t[end:]) == crc32.Checksum(t[:end], castagnoli)
	if !intact {
		return false
	}
	firstOffset, super := little.Uint64(t), t[8+superOffset:]
	return firstOffset == 0 && isSuperblock(super) && little.Uint32(super[superIncompat:])&featureChecksumSeed != 0
}

func checksum(super []byte) uint32 { return ^crc32.Checksum(super[:superChecksum], castagnoli) }

// isSuperblock reports whether the bytes start with an ext4 superblock that has a correct checksum.
func isSuperblock(super []byte) bool {
	return little.Uint16(super[superMagic:]) == unix.EXT4_SUPER_MAGIC &&
		little.Uint32(super[superChecksum:]) == checksum(super)
}

// Stamp writes a valid template into an image that reads as zeros, with a new UUID
// and a new seed for its directories' hashes.
func (t Template) Stamp(image *os.File) error {
	defer failpoint.Around()()
	var id, seed [16]byte
	_, _ = rand.Read(id[:]) // Read never fails.
	_, _ = rand.Read(seed[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // Mark the UUID as version 4.
	for entry := range slices.Chunk(bytes.Clone(t[:len(t)-4]), templateEntry) {
		at, data := int64(little.Uint64(entry)), entry[8:]
		super := data
		if at == 0 {
			super = data[superOffset:]
		}
		if isSuperblock(super) {
			copy(super[superUUID:], id[:])
			copy(super[superHashSeed:], seed[:])
			little.PutUint32(super[superChecksum:], checksum(super))
		}
		if _, err := image.WriteAt(data, at); err != nil {
			return err
		}
	}
	return nil
}
