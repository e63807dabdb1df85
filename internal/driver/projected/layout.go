package projected

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// This file lays the files out as kubelet does, since programs that reload their configuration watch for ..data:
//
//	..2026_01_02_15_04_05.000000000/app.conf    one version of all files
//	..data -> ..2026_01_02_15_04_05.000000000   replaced in one rename
//	app.conf -> ..data/app.conf
const (
	currentLink   = "..data"
	nextLink      = "..data_tmp"
	versionFormat = "..2006_01_02_15_04_05.000000000"
	dirMode       = 0o755
)

// A layout is what a volume is to hold.
type layout struct {
	*volume.Projection
	group int
	// readable are the bits that are added to each file's mode.
	readable fs.FileMode
}

func layoutFor(use volume.Use) layout {
	if use.FSGroup == nil {
		return layout{Projection: use.Projection}
	}
	return layout{use.Projection, int(*use.FSGroup), 0o440}
}

// findings say how a volume differs from its layout.
type findings struct {
	sameFiles bool
	// missing and surplus are names at the top of the volume.
	missing, surplus []string
}

func (f findings) upToDate() bool { return f.sameFiles && len(f.missing)+len(f.surplus) == 0 }

// survey compares the volume at dir with the layout.
func (l layout) survey(dir string) (f findings, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return f, err
	}
	current, err := os.Readlink(path.Join(dir, currentLink))
	if err == nil {
		f.sameFiles, err = l.matches(os.DirFS(path.Join(dir, current)))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	links := map[string]bool{}
	for file := range l.Files {
		top, _, _ := strings.Cut(file, "/")
		links[top] = true
	}
	for _, entry := range entries {
		name := entry.Name()
		// Removing one of Dirs would unmount what a workload has on it, so a directory stays whatever they are now.
		isVersion := entry.IsDir() && strings.HasPrefix(name, "..")
		keptDir := entry.IsDir() && (!isVersion || name == current)
		if !keptDir && name != currentLink && !links[name] {
			f.surplus = append(f.surplus, name)
		}
		delete(links, name)
	}
	for name := range links {
		f.missing = append(f.missing, name)
	}
	slices.Sort(f.missing)
	return f, nil
}

// matches reports whether a version has exactly the layout's files.
func (l layout) matches(version fs.FS) (bool, error) {
	found, equal := 0, 0
	err := fs.WalkDir(version, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		found++
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(version, name)
		want, wanted := l.Files[name]
		st, _ := info.Sys().(*syscall.Stat_t)
		if wanted && bytes.Equal(data, want.Data) && info.Mode() == want.Mode|l.readable && int(st.Uid) == want.User {
			equal++
		}
		return err
	})
	return found == equal && equal == len(l.Files), err
}

// write brings the volume at dir, which is writable, in line with the layout.
func (l layout) write(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	found, err := l.survey(dir)
	if err != nil {
		return err
	}
	if !found.sameFiles {
		version := time.Now().UTC().Format(versionFormat)
		if err := l.writeVersion(root, version); err != nil {
			return err
		}
		if err := makeCurrent(root, version); err != nil {
			return err
		}
		if found, err = l.survey(dir); err != nil {
			return err
		}
	}
	for _, name := range l.Dirs {
		if err := l.makeDirs(root, name); err != nil {
			return err
		}
	}
	for _, name := range found.missing {
		if err := root.Symlink(path.Join(currentLink, name), name); err != nil {
			return err
		}
	}
	for _, name := range found.surplus {
		if err := tree.Remove(ctx, path.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (l layout) writeVersion(root *os.Root, version string) error {
	if err := l.makeDirs(root, version); err != nil {
		return err
	}
	for name, file := range l.Files {
		name = path.Join(version, name)
		if err := l.makeDirs(root, path.Dir(name)); err != nil {
			return err
		}
		if err := root.WriteFile(name, file.Data, 0o600); err != nil {
			return err
		}
		if err := l.own(root, name, file.User, file.Mode|l.readable); err != nil {
			return err
		}
	}
	return nil
}

// makeDirs makes a directory and its parents, with a mode that does not depend on the umask.
func (l layout) makeDirs(root *os.Root, dir string) error {
	if err := root.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	for ; dir != "."; dir = path.Dir(dir) {
		if err := l.own(root, dir, 0, dirMode); err != nil {
			return err
		}
	}
	return nil
}

func (l layout) own(root *os.Root, name string, user int, mode fs.FileMode) error {
	if err := root.Chown(name, user, l.group); err != nil {
		return err
	}
	return root.Chmod(name, mode)
}

// makeCurrent is the one step in which readers go from all of the old files to all of the new.
func makeCurrent(root *os.Root, version string) error {
	defer failpoint.Around()()
	if err := root.Remove(nextLink); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := root.Symlink(version, nextLink); err != nil {
		return err
	}
	return root.Rename(nextLink, currentLink)
}
