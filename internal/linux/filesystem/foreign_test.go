package filesystem

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAForeignImageChoosesNoOptionAndNoDevice(t *testing.T) {
	ext4 := func(offset int, value string) *bytes.Reader {
		image := make([]byte, 128<<10)
		little.PutUint16(image[superOffset+superMagic:], unix.EXT4_SUPER_MAGIC)
		copy(image[superOffset+offset:], value)
		return bytes.NewReader(image)
	}
	if err := CheckForeign(ext4(0, ""), Ext4); err != nil {
		t.Errorf("a plain image is refused: %v", err)
	}
	for name, err := range map[string]error{
		"errors=panic":        CheckForeign(ext4(0x3c, "\x03"), Ext4),
		"mount options":       CheckForeign(ext4(0x200, "nobarrier"), Ext4),
		"an external journal": CheckForeign(ext4(0xe4, "\x01\x08"), Ext4),
		"ext4 for XFS":        CheckForeign(ext4(0, ""), XFS),
		"ext4 for btrfs":      CheckForeign(ext4(0, ""), Btrfs),
		"no superblock":       CheckForeign(bytes.NewReader(nil), Ext4),
	} {
		if err == nil {
			t.Errorf("an image with %s is accepted", name)
		}
	}
}
