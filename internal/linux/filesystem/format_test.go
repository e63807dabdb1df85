package filesystem

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// This runs whichever mkfs is first on PATH, and reads the feature bits that it wrote.
func TestAFilesystemForTheOldestKernelHasNoNewerFeature(t *testing.T) {
	for _, c := range []struct {
		fs    Type
		extra []string
		at    int64 // This is the offset of a 32-bit field in the superblock.
		order binary.ByteOrder
		mask  uint32
		want  uint32
	}{
		// The absence of resize_inode shows that the caller's own -O still applies.
		{Ext4, []string{"-O", "^resize_inode"}, 1024 + 0x5c, binary.LittleEndian, 0x1000 | 0x10 | 0x4, 0x4},
		// The bit of nrext64 is 0x20, and newer features have higher bits.
		{XFS, nil, 216, binary.BigEndian, ^uint32(0x1e), 0x1},
		// Only the two bits of the free space tree may be set.
		{Btrfs, nil, 64<<10 + 0xb4, binary.LittleEndian, ^uint32(3), 0},
	} {
		t.Run(string(c.fs), func(t *testing.T) {
			if _, err := tool.Find("mkfs." + string(c.fs)); err != nil && os.Getenv("CI") != "true" {
				t.Skip(err)
			}
			image, err := os.Create(filepath.Join(t.TempDir(), "image"))
			if err != nil {
				t.Fatal(err)
			}
			defer image.Close()
			if err := image.Truncate(XFS.MinSize()); err != nil {
				t.Fatal(err)
			}
			if err := formatFor(t.Context(), kernel{5, 12}, c.fs, image.Name(), c.extra); err != nil {
				t.Fatal(err)
			}
			field := make([]byte, 4)
			if _, err := image.ReadAt(field, c.at); err != nil || c.order.Uint32(field)&c.mask != c.want {
				t.Errorf("the feature bits are %#x (%v)", c.order.Uint32(field), err)
			}
		})
	}
}
