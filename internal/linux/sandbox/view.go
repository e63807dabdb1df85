package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
)

// A view is the child's mount namespace while it is being set up.
//
// A mount point that is missing must not be created on the host. Its parent is instead covered with a shadow: a tmpfs
// that has a bind mount of each of the parent's entries, and in which the mount point can be created.
type view struct {
	// writable says, for each directory that something was mounted on, whether mount points may be created in it.
	writable map[string]bool
	// shadows are the directories that have been covered. They are tracked by path, because covering an outer one
	// replaces the mounts inside it with copies.
	shadows []string
}

func setUpMounts(spec Spec) error {
	// With slave propagation, nothing done here reaches the host, but the host's unmounts reach this namespace.
	// Otherwise the copy of a mount would keep its disk busy for as long as the command runs.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("separate the mount namespace from the host's: %w", err)
	}
	workDir, _ := os.Getwd() // If the working directory was deleted, the command keeps it as it is.
	slices.SortStableFunc(spec.Mounts, func(a, b Mount) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	trees := make([]*mount.Tree, len(spec.Mounts))
	for i, m := range spec.Mounts {
		var err error
		if trees[i], err = m.clone(spec.User); err != nil {
			return fmt.Errorf("%s: %w", m.Path, err)
		}
	}
	for _, dir := range spec.Hide {
		if err := mount.DropBelow(dir); err != nil {
			return err
		}
	}
	here, err := unix.Open(".", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	v := view{writable: map[string]bool{}}
	for i, m := range spec.Mounts {
		if err := v.place(trees[i], m); err != nil {
			return fmt.Errorf("%s: %w", m.Path, err)
		}
	}
	for _, shadow := range v.shadows {
		if err := mount.Seal(shadow); err != nil {
			return fmt.Errorf("make the copy of %s read-only: %w", shadow, err)
		}
	}
	if os.Chdir(workDir) != nil { // A volume now covers the working directory.
		return unix.Fchdir(here)
	}
	return nil
}

// clone returns a detached copy of the mount's source, with the mount's options applied.
func (m Mount) clone(user *syscall.Credential) (tree *mount.Tree, err error) {
	if device, errDevice := block.Number(m.Source); errDevice == nil && user != nil && !m.Foreign {
		tree, err = nodeOwnedBy(m.Source, device, user)
	} else if sub := filepath.Clean(m.SubPath); sub == "." {
		tree, err = mount.Clone(unix.AT_FDCWD, m.Source)
	} else if tree, err = cloneBelow(m.Source, sub); err != nil {
		err = fmt.Errorf("subPath %q: %w", m.SubPath, err)
	}
	if err == nil && !m.FollowsHost {
		err = tree.Isolate()
	}
	if err == nil {
		err = tree.SetFlags(m.Options)
	}
	if err == nil && m.ReadOnly {
		err = tree.ReadOnly()
	}
	return tree, err
}

// nodeOwnedBy returns a mount of a new device node that belongs to the user, since the host's node belongs to root.
func nodeOwnedBy(source string, device uint64, user *syscall.Credential) (*mount.Tree, error) {
	// Only an attached mount can be cloned, so the tmpfs with the new node briefly covers the source's directory.
	dir := filepath.Dir(source)
	if err := unix.Mount("berth", dir, "tmpfs", 0, "mode=700"); err != nil {
		return nil, err
	}
	defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }() // It was just mounted, so this does not fail.
	if err := unix.Mknod(source, unix.S_IFBLK|0o600, int(device)); err != nil {
		return nil, err
	}
	if err := os.Chown(source, int(user.Uid), int(user.Gid)); err != nil {
		return nil, err
	}
	return mount.Clone(unix.AT_FDCWD, source)
}

// cloneBelow clones a path within dir, which it cannot leave. Missing
// directories are made, with dir's own mode.
func cloneBelow(dir, sub string) (*mount.Tree, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	top, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	if _, err := root.Stat(sub); errors.Is(err, fs.ErrNotExist) {
		defer unix.Umask(unix.Umask(0))
		if err := root.MkdirAll(sub, top.Mode().Perm()); err != nil {
			return nil, err
		}
	}
	base, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	defer base.Close()
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(base.Fd()), sub, &how)
	if errors.Is(err, unix.EXDEV) {
		return nil, errors.New("a symlink on the way leads out of the volume")
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return mount.Clone(fd, "")
}

// place attaches a tree at the mount's path, and makes that path if it is missing.
func (v *view) place(tree *mount.Tree, m Mount) error {
	defer tree.Close()
	source, err := os.Stat(tree.Path())
	if err != nil {
		return err
	}
	parent, missing := m.Path, ""
	for ; !exists(parent); parent = filepath.Dir(parent) {
		missing = filepath.Join(filepath.Base(parent), missing)
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return err
	}
	target := filepath.Join(parent, missing)
	if missing != "" {
		if err := v.makePoint(parent, missing, source.IsDir()); err != nil {
			return err
		}
	} else if existing, err := os.Stat(target); err != nil || existing.IsDir() != source.IsDir() {
		return cmp.Or(err, errors.New("a directory can be mounted only on a directory, and a file only on a file"))
	}
	v.writable[target] = !m.ReadOnly && !m.Foreign
	// The volume hides the shadows at and below its path.
	v.shadows = slices.DeleteFunc(v.shadows, func(shadow string) bool { return mount.Within(shadow, target) })
	return tree.Attach(target)
}

func (v *view) makePoint(parent, missing string, dir bool) error {
	if !v.mayCreateIn(parent) {
		if err := v.shadow(parent); err != nil {
			return fmt.Errorf("shadow %s: %w", parent, err)
		}
	}
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer root.Close()
	defer unix.Umask(unix.Umask(0o022))
	if err := root.MkdirAll(filepath.Dir(missing), 0o755); err != nil {
		return err
	}
	if dir {
		return root.Mkdir(missing, 0o755)
	}
	return root.WriteFile(missing, nil, 0o600)
}

// mayCreateIn reports whether dir lies in a shadow or in a writable volume.
func (v *view) mayCreateIn(dir string) bool {
	for {
		if writable, ours := v.writable[dir]; ours {
			return writable
		}
		if mounted, err := mount.Is(dir); err != nil || mounted || dir == "/" {
			return false
		}
		dir = filepath.Dir(dir)
	}
}

// shadow covers the directory at path with a tmpfs that shows all of the directory's entries.
func (v *view) shadow(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &st); err != nil {
		return err
	}
	options := []string{fmt.Sprintf("mode=%o", st.Mode&0o7777), fmt.Sprint("uid=", st.Uid), fmt.Sprint("gid=", st.Gid)}
	cover, err := mount.New("tmpfs", "berth", options)
	if err != nil {
		return err
	}
	defer cover.Close()
	v.shadows, v.writable[path] = append(v.shadows, path), true
	if err := cover.Attach(path); err != nil {
		return err
	}
	// The open directory still leads to what is covered.
	for _, entry := range entries {
		err := copyEntry(dir, entry, filepath.Join(cover.Path(), entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if path == "/" { // Mounting over / does not change a process's root directory.
		return unix.Chroot(cover.Path())
	}
	return nil
}

func copyEntry(dir *os.File, entry fs.DirEntry, to string) error {
	if entry.Type() == fs.ModeSymlink {
		buf := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(int(dir.Fd()), entry.Name(), buf)
		if err != nil {
			return err
		}
		return os.Symlink(string(buf[:n]), to)
	}
	// The kernel looks for pts beside the ptmx node, so a bind mount of that node would not work.
	if entry.Name() == "ptmx" && dir.Name() == "/dev" {
		if err := unix.Mknod(to, unix.S_IFCHR, int(unix.Mkdev(5, 2))); err != nil {
			return err
		}
		return os.Chmod(to, 0o666)
	}
	return moveLayers(dir, entry, to)
}

// moveLayers bind-mounts an entry of dir at the path to. If the entry is a mount point, its mounts are taken off and
// stacked again on a copy of what they covered. That is needed because the kernel propagates an unmount only to mounts
// that sit on a copy of the same mount point.
func moveLayers(dir *os.File, entry fs.DirEntry, to string) error {
	top, err := mount.Clone(int(dir.Fd()), entry.Name())
	if err != nil {
		return err
	}
	defer top.Close()
	if uncover(dir, entry.Name()) {
		err = moveLayers(dir, entry, to)
	} else {
		err = mount.MakePoint(to, entry.IsDir())
	}
	if err != nil {
		return err
	}
	return top.Attach(to)
}

// uncover takes this namespace's topmost mount off an entry of dir, and reports whether it did.
func uncover(dir *os.File, name string) bool {
	if filepath.Join(dir.Name(), name) == "/proc" { // The paths that this file uses lead through /proc.
		return false
	}
	path := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
	// This fails if the entry is not a mount point, or if a user namespace has locked the mount.
	return unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
