package filesystem

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/google/uuid"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/tool"
)

// This file gives the copy of a filesystem a UUID of its own.

// RenewUUID changes the UUID of the ext4 or XFS filesystem on a device. It must have been unmounted cleanly.
func RenewUUID(ctx context.Context, t Type, device string) error {
	id := uuid.NewString()
	command := []string{"tune2fs", "-U", id, device}
	if t == XFS {
		command = []string{"xfs_db", "-x", "-c", "uuid " + id, device}
	}
	said, err := tool.Run(ctx, command[0], command[1:]...)
	if err != nil {
		return err
	}
	found, err := block.Probe(ctx, device)
	if err == nil && found.UUID != id { // The status of xfs_db does not show a refusal.
		err = fmt.Errorf("%s did not change the filesystem's UUID: %s", command[0], said)
	}
	return err
}

// RenewBtrfsUUID changes the UUID of the btrfs in an image, which must happen before a copy is first mounted: older
// kernels take two devices with one UUID for the same. Unlike btrfstune, it needs no clean log. Only the superblocks
// change, and they keep the old UUID as the one that the metadata has.
func RenewBtrfsUUID(image *os.File) error { return SetBtrfsUUID(image, uuid.New()) }

// SetBtrfsUUID is RenewBtrfsUUID with a given UUID. It writes nothing if the filesystem has that already.
func SetBtrfsUUID(image *os.File, id uuid.UUID) error {
	const (
		checksummed, fsid, magic, incompat, checksumType, metadataUUID = 0x20, 0x20, 0x40, 0xbc, 0xc4, 0x23b
		hasMetadataUUID                                                = 1 << 10
	)
	super := make([]byte, 4096)
	for i, offset := range []int64{64 << 10, 64 << 20, 256 << 30} {
		if _, err := image.ReadAt(super, offset); err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if intact := err == nil && string(super[magic:magic+8]) == "_BHRfS_M" &&
			little.Uint16(super[checksumType:]) == 0 &&
			little.Uint32(super) == crc32.Checksum(super[checksummed:], castagnoli); !intact {
			if i == 0 {
				return fmt.Errorf("%s has no intact btrfs superblock", image.Name())
			}
			continue // A small filesystem has fewer copies.
		} else if uuid.UUID(super[fsid:]) == id {
			continue
		}
		if features := little.Uint64(super[incompat:]); features&hasMetadataUUID == 0 {
			copy(super[metadataUUID:], super[fsid:fsid+len(id)])
			little.PutUint64(super[incompat:], features|hasMetadataUUID)
		}
		copy(super[fsid:], id[:])
		little.PutUint32(super, crc32.Checksum(super[checksummed:], castagnoli))
		if _, err := image.WriteAt(super, offset); err != nil {
			return err
		}
	}
	return nil
}
