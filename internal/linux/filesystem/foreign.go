package filesystem

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// CheckForeign looks at an image that came from elsewhere, before it is first mounted. It refuses one whose superblock
// is not of the given type, or would choose mount options or further devices on this machine.
func CheckForeign(image io.ReaderAt, t Type) error {
	super, err := readSuperblock(image, t)
	if err != nil {
		return fmt.Errorf("its image has no %s filesystem: %w", t, err)
	}
	const (
		onErrors, journalDevice, mountOptions = 0x3c, 0xe4, 0x200
		panics                                = 3
		btrfsDevices                          = 0x88
	)
	switch {
	case t == Ext4 && little.Uint16(super[superMagic:]) != unix.EXT4_SUPER_MAGIC,
		t == XFS && string(super[:4]) != "XFSB",
		t == Btrfs && string(super[0x40:0x48]) != "_BHRfS_M":
		return fmt.Errorf("its image has no %s filesystem", t)
	case t == Ext4 && (little.Uint16(super[onErrors:]) == panics || super[mountOptions] != 0):
		return errors.New("its filesystem has mount options of its own, which are not taken from another machine; " +
			"clear them there with `tune2fs -e continue -E mount_opts=`")
	case t == Ext4 && little.Uint32(super[journalDevice:]) != 0, t == Btrfs && little.Uint64(super[btrfsDevices:]) != 1:
		return errors.New("its filesystem needs other devices beside its image")
	}
	return nil
}
