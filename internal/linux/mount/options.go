package mount

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// This file interprets mount options as mount(8) does. Many of them are never passed to the kernel.

// flags are the attributes of a mount that options turn on and off.
type flags struct{ set, clear int }

const (
	ownerSecure = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	userSecure  = ownerSecure | unix.MOUNT_ATTR_NOEXEC
)

// mountFlags are the options that belong to a mount, not to its filesystem.
var mountFlags = map[string]flags{
	"ro":            {set: unix.MOUNT_ATTR_RDONLY},
	"rw":            {clear: unix.MOUNT_ATTR_RDONLY},
	"nosuid":        {set: unix.MOUNT_ATTR_NOSUID},
	"suid":          {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev":         {set: unix.MOUNT_ATTR_NODEV},
	"dev":           {clear: unix.MOUNT_ATTR_NODEV},
	"noexec":        {set: unix.MOUNT_ATTR_NOEXEC},
	"exec":          {clear: unix.MOUNT_ATTR_NOEXEC},
	"nosymfollow":   {set: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"symfollow":     {clear: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"nodiratime":    {set: unix.MOUNT_ATTR_NODIRATIME},
	"diratime":      {clear: unix.MOUNT_ATTR_NODIRATIME},
	"noatime":       {set: unix.MOUNT_ATTR_NOATIME, clear: unix.MOUNT_ATTR__ATIME},
	"strictatime":   {set: unix.MOUNT_ATTR_STRICTATIME, clear: unix.MOUNT_ATTR__ATIME},
	"nostrictatime": {clear: unix.MOUNT_ATTR_STRICTATIME},
	"relatime":      {clear: unix.MOUNT_ATTR__ATIME},
	"atime":         {clear: unix.MOUNT_ATTR__ATIME},
	// In fstab these say who may mount. For root, only the restrictions that they imply are left.
	"user":  {set: userSecure},
	"users": {set: userSecure},
	"owner": {set: ownerSecure},
	"group": {set: ownerSecure},
}

var (
	// fstabOnly are for the programs that read fstab, or ask for what the kernel does anyway.
	fstabOnly = []string{
		"defaults", "auto", "noauto", "nofail", "_netdev", "nouser", "nousers", "noowner", "nogroup",
		"silent", "loud", "norelatime", "loop",
	}
	fstabOnlyPrefixes = []string{"x-", "X-", "comment=", "user=", "helper=", "uhelper="}

	// withoutEffect are options that mount(8) acts on and Berth does not.
	withoutEffect = []string{
		"shared", "rshared", "slave", "rslave", "private", "rprivate", "unbindable", "runbindable",
		"iversion", "noiversion",
	}

	// unsupported look like options that can be ignored, but they change which files are visible or who owns them.
	unsupported = []string{"X-mount.subdir", "X-mount.idmap", "X-mount.owner", "X-mount.group", "X-mount.mode"}

	// trueOfAnyBind are options that already hold for any bind mount, so they need no action.
	trueOfAnyBind = []string{"bind", "rbind", "async", "nomand"}

	labelOptions = []string{"context", "fscontext", "defcontext", "rootcontext", "seclabel"}
)

// HasNoEffect reports whether an option is accepted, although what it asks for is not done.
func HasNoEffect(option string) bool { return slices.Contains(withoutEffect, option) }

func ignored(option string) bool {
	return slices.Contains(fstabOnly, option) || HasNoEffect(option) ||
		slices.ContainsFunc(fstabOnlyPrefixes, func(prefix string) bool { return strings.HasPrefix(option, prefix) })
}

// splitOptions separates a mount's flags from the options for its filesystem, which
// include ro and rw. A later option overrides an earlier one.
func splitOptions(options []string) (all flags, forFilesystem []string, err error) {
	for _, option := range options {
		name, _, _ := strings.Cut(option, "=")
		flag, isFlag := mountFlags[option]
		all = flags{set: all.set&^flag.clear | flag.set, clear: all.clear | flag.clear}
		switch {
		case slices.Contains(unsupported, name):
			return flags{}, nil, fmt.Errorf("the mount option %q is not supported; use subPath or fsGroup", option)
		case option == "ro", option == "rw", !isFlag && !ignored(option):
			forFilesystem = append(forFilesystem, option)
		}
	}
	// The kernel replaces the access time mode as a whole or not at all.
	if all.clear&unix.MOUNT_ATTR__ATIME != unix.MOUNT_ATTR__ATIME {
		all.clear &^= unix.MOUNT_ATTR__ATIME
	}
	return all, forFilesystem, nil
}

// directoryFlags reads the options of a directory that is mounted already.
func directoryFlags(options []string) (unix.MountAttr, error) {
	all, rest, err := splitOptions(options)
	for _, option := range rest {
		if _, isFlag := mountFlags[option]; !isFlag && !slices.Contains(trueOfAnyBind, option) {
			return unix.MountAttr{}, fmt.Errorf(
				"the mount option %q does not apply to a directory that is mounted already", option)
		}
	}
	return unix.MountAttr{Attr_set: uint64(all.set), Attr_clr: uint64(all.clear)}, err
}

// AppliesToDirectory reports whether SetFlags takes an option.
func AppliesToDirectory(option string) bool {
	_, err := directoryFlags([]string{option})
	return err == nil
}

// needlessLabel reports whether an option sets an SELinux label although the kernel runs without SELinux. It asks the
// kernel, since a container may not see the host's /sys/fs/selinux.
func needlessLabel(option string) bool {
	if name, _, _ := strings.Cut(option, "="); !slices.Contains(labelOptions, name) {
		return false
	}
	fd, err := unix.Fsopen("selinuxfs", unix.FSOPEN_CLOEXEC)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.ENODEV)
}
