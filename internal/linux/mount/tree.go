package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// A Tree is a detached mount, which is not yet visible at any path. Unless it is attached, it is unmounted when it is
// closed or when the process dies.
type Tree struct{ fd int }

// Clone copies the mounts at and below path, taken relative to dirfd. An empty
// path means dirfd itself.
func Clone(dirfd int, path string) (*Tree, error) {
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC |
		unix.AT_RECURSIVE | unix.AT_EMPTY_PATH | unix.AT_NO_AUTOMOUNT
	fd, err := unix.OpenTree(dirfd, path, flags)
	if err != nil {
		return nil, &fs.PathError{Op: "bind", Path: path, Err: err}
	}
	tree := &Tree{fd}
	// Make the copy a slave. As a peer of its source, it would propagate its own unmounts back to the mounts below the
	// source.
	if err := tree.set(unix.MountAttr{Propagation: unix.MS_SLAVE}); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// WithClone calls f with a read-only, detached copy of the mounts at and below a path. Reading through it changes no
// access time.
func WithClone(path string, f func(top string) error) error {
	tree, err := Clone(unix.AT_FDCWD, path)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := tree.ReadOnly(); err != nil {
		return err
	}
	return f(tree.Path())
}

// New mounts a filesystem. Options are as in fstab, one per element; the kernel
// gets each by itself, so that no value can smuggle in another.
func New(fsType, source string, options []string) (*Tree, error) {
	attrs, options, err := splitOptions(options)
	if err != nil {
		return nil, err
	}
	config, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return nil, fmt.Errorf("this kernel has no %s support: %w", fsType, err)
	} else if err != nil {
		return nil, fmt.Errorf("mount %s: %w", fsType, err)
	}
	defer unix.Close(config)

	for _, option := range append([]string{"source=" + source}, options...) {
		if needlessLabel(option) {
			continue
		}
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(config, key, strings.Trim(value, `"`))
		} else {
			err = unix.FsconfigSetFlag(config, key)
		}
		if err != nil {
			// The errno is not wrapped, because callers would take EINVAL for a damaged filesystem.
			reason := err.Error() + kernelMessage(config)
			return nil, fmt.Errorf("%s does not take the mount option %q: %s", fsType, option, reason)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("mount %s as %s: %w%s", source, fsType, err, kernelMessage(config))
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attrs.set)
	if err != nil {
		return nil, fmt.Errorf("mount %s as %s: %w", source, fsType, err)
	}
	return &Tree{fd}, nil
}

// SetFlags applies options to an existing mount. It accepts only per-mount options, not those of the filesystem.
func SetFlags(path string, options []string) error {
	attr, err := directoryFlags(options)
	if err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, &attr); err != nil {
		return fmt.Errorf("mount options %s: %w", strings.Join(options, ","), err)
	}
	return nil
}

// kernelMessage returns the filesystem's own explanation of a failure, if any.
func kernelMessage(config int) string {
	buf := make([]byte, 512)
	n, err := unix.Read(config, buf)
	if err != nil || n < 3 {
		return ""
	}
	return " (" + strings.TrimSpace(string(buf[2:n])) + ")" // The first two bytes give the severity.
}

// Path names the tree's root for as long as the tree is open.
func (t *Tree) Path() string { return fmt.Sprintf("/proc/self/fd/%d", t.fd) }

// ReadOnly makes every mount of the tree read-only.
func (t *Tree) ReadOnly() error { return t.set(unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}) }

// SetFlags applies options that belong to a mount to every mount of the tree.
func (t *Tree) SetFlags(options []string) error {
	attr, err := directoryFlags(options)
	if err != nil {
		return err
	}
	return t.set(attr)
}

// Isolate keeps what is later mounted or unmounted below the tree's source from reaching the tree.
func (t *Tree) Isolate() error { return t.set(unix.MountAttr{Propagation: unix.MS_PRIVATE}) }

// Seal makes the mount at path read-only, and leaves those below as they are.
func Seal(path string) error {
	return unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func (t *Tree) set(attr unix.MountAttr) error {
	if err := unix.MountSetattr(t.fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return fmt.Errorf("mount_setattr: %w", err)
	}
	return nil
}

// Attach puts the tree at target. A final symlink in target is not followed.
func (t *Tree) Attach(target string) error {
	defer failpoint.Around()()
	if err := unix.MoveMount(t.fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &fs.PathError{Op: "mount on", Path: target, Err: err}
	}
	return nil
}

// Close releases the tree. An attached one stays mounted.
func (t *Tree) Close() { _ = unix.Close(t.fd) }

// AttachFrom is Attach for the tree whose Path is given. It makes the target, as a directory or as a file.
func AttachFrom(treePath, target string) error {
	info, err := os.Stat(treePath)
	if err != nil {
		return err
	}
	if err := MakePoint(target, info.IsDir()); err != nil {
		return err
	}
	defer failpoint.Around()()
	if err := unix.MoveMount(unix.AT_FDCWD, treePath, unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_SYMLINKS); err != nil {
		return &fs.PathError{Op: "mount on", Path: target, Err: err}
	}
	return nil
}

// Detach undoes Attach, if a tree is at the path. The tree's filesystem stays for as long as anybody has it open.
func Detach(path string) { _ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }
