package doctor

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tool"
)

// This file asks what the kernel and the installed tools can do. Each error says how to fix what is missing.

// withAdvice puts the fix in front of an error. Nil stays nil.
func withAdvice(err error, advice string) error {
	if err != nil {
		return fmt.Errorf("%s (%w)", advice, err)
	}
	return nil
}

func canMount() error {
	tree, err := mount.New("tmpfs", "doctor", nil)
	if err == nil {
		defer tree.Close()
		err = tree.ReadOnly()
	}
	return withAdvice(err, "needs Linux 5.12 or later and CAP_SYS_ADMIN; in a container, use --privileged")
}

func canKeepReserved() error {
	punched, err := loop.DiscardsPunchHoles()
	if punched {
		return errors.New("this kernel lets fstrim take a volume's reserved space, until `berth serve` or " +
			"`berth sync` reserves it again; use Linux 5.19 or later, or run `systemctl disable --now fstrim.timer`")
	}
	return withAdvice(err, "cannot tell whether fstrim takes a volume's reserved space")
}

func canMake(fsType string) error {
	fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return withAdvice(err, fmt.Sprintf("the kernel cannot mount it; run `modprobe %s`", fsType))
	}
	_ = unix.Close(fd)
	return hasTools("mkfs." + fsType)
}

func hasTools(names ...string) error {
	for _, name := range names {
		if _, err := tool.Find(name); err != nil {
			return err
		}
	}
	return nil
}

func canGrowExt4() error {
	var caps [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]); err != nil {
		return err
	}
	if caps[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		return errors.New("needs CAP_SYS_RESOURCE; without it, ext4 in use grows at its next mount, " +
			"while XFS and btrfs grow at once")
	}
	return nil
}
